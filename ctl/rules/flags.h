/* Rules as flags of a command: --policy, --preset, --allow-host and the other verbs, and the
 * options that bind to the rule before them. */
#pragma once

#include <jansson.h>

#include "ctl/cli/command.h"

extern const struct flag rule_flags[];
/* Parts of that table: the options of a rule, of a preset and of a repository. */
extern const struct flag rule_option_flags[], preset_option_flags[], repo_option_flags[];

bool flag_starts_rule(const struct flag *flag);
bool flag_is_rule_option(const struct flag *flag);
/* Whether it is an option of "allow-host", "preset" or another such command. */
bool flag_fits_verb(const struct flag *flag, const char *verb);

/* Applies the invocation's rule flags to `policy` (see ctl/rules/policy_json.h) in the order typed,
 * and ignores its other arguments. `parent` names the sandbox that the policy extends, or is NULL.
 * Prints warnings and errors, and returns an exit status; after an error, discard the policy. */
int rule_flags_apply(const struct invocation *invocation, const char *parent, json_t *policy);

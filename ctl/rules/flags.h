/* Rules as flags of a command: --policy, --preset, --allow-host and the other verbs, and the
 * options that bind to the rule before them. */
#pragma once

#include <jansson.h>

#include "ctl/cli/command.h"

extern const struct flag rule_flags[];
/* Parts of that table: the options of a rule, and those that a preset takes too. */
extern const struct flag rule_option_flags[], preset_option_flags[];

/* Applies the invocation's rule flags to `policy` (see ctl/rules/policy_json.h) in the order typed,
 * and ignores its other arguments. `parent` names the sandbox that the policy extends, or is NULL.
 * Prints warnings and errors, and returns an exit status; after an error, discard the policy. */
int rule_flags_apply(const struct invocation *invocation, const char *parent, json_t *policy);

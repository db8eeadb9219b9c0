/* A policy as JSON, while it is being changed. Nothing here touches the disk. */
#pragma once

#include <jansson.h>

#include "common/buffer.h"
#include "rules/judge.h"

/* A policy without rules or a default. */
json_t *policy_json_new(void);

/* Adds an array of rules as policy.json spells them. Each replaces the one with the same pattern,
 * methods and paths; or shadows it, if it is the first to expire. If `replaced` is an array, it
 * receives those that lost their effect so, the shadowed ones with "shadowed_until". Rules that
 * have expired go, and those that nothing shadows any more return. */
bool policy_json_add(json_t *policy, const json_t *rules, json_t *replaced, struct diag *diag);

/* Where one command gives a rule twice, each time with a list such as --min-age-except, the later
 * one gets the words of both. So the fixes of several refusals add up. */
void policy_json_join_lists(json_t *rules);

/* Removes the rules with this id, of this repository or with this pattern, and appends them to
 * `removed`. On failure errno is ENOENT if there are none, and EINVAL if the pattern is bad. */
bool policy_json_remove(json_t *policy, const char *id_or_pattern, json_t *removed,
                        struct diag *diag);

/* Removes the rules that only this preset brought, likewise. False if it brought none. */
bool policy_json_remove_preset(json_t *policy, const char *name, json_t *removed);
/* True if the preset is among those that a rule's "source" lists. */
bool source_has_preset(const char *source, const char *name);

/* The grant that lets requests like this one past ask rules. `expires_ms` is on the wall clock, or
 * 0 for never. */
json_t *policy_json_grant(const struct host *host, uint16_t port,
                          const struct request_facts *request, int64_t expires_ms,
                          struct diag *diag);

/* Appends the text of policy.json, one rule a line. */
void policy_json_format(const json_t *policy, struct buffer *out);

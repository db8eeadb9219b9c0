/* Who added each rule of a sandbox, when and why: sandboxes/NAME/history.jsonl. It holds the policy
 * as the log last told of it, so comparing a policy with it gives the members of a `change` record,
 * however that policy came about. It outlasts the log's retention.
 *
 * Its first line is {"version": 1, "settings": {...}}. Then each origin, a line that starts with
 * {"time":, is followed by the rules that it brought, one a line and spelt as in the policy.
 *
 * Every `policy` here is decoded text that has compiled, or is empty if there is no file. */
#pragma once

#include <jansson.h>

#include "common/store/state.h"
#include "log/record.h"
#include "rules/rule.h"

/* The detail of a change that was made in the file, by nobody known. */
#define RULES_FOUND "found in the policy file"

typedef void record_sink(void *context, const struct record *record);

/* Writes how `policy` differs from the history, as copies of `change` with "added", "removed" and
 * "settings", as many as that takes; then brings the history up to date. False if it wrote none. */
bool rule_history_update(const struct state *state, const char *sandbox, struct slice policy,
                         const struct record *change, record_sink *write, void *context);

/* Whether the history has just these rules and settings, in this spelling. */
bool rule_history_is_current(const struct state *state, const char *sandbox, struct slice policy);

/* Reads the history, for rule_history_origin(). The caller drops the reference. */
json_t *rule_history_load(const struct state *state, const char *sandbox);
/* Borrows {"time", "detail", "user", "login", "note"}, of which the last three may be absent. NULL
 * for a rule that has never been put into force. */
json_t *rule_history_origin(const json_t *history, const struct rule *rule);

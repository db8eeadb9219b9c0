/* Shows what a sandbox has used, against each limit that binds it. */
#pragma once

#include <jansson.h>

#include "ctl/cli/command.h"
#include "rules/policy.h"

/* Prints a table with bars, or JSON. Returns an exit status. */
int usage_show(const struct invocation *invocation);

/* Appends to `list` the sandbox's own limits, as the "budgets" of that JSON. */
bool usage_list_budgets(const struct state *state, const struct ruleset *rules, json_t *list,
                        struct diag *diag);

/* What a command line asks to be changed in a policy. It is read whole, with its lists and presets,
 * before the policy is locked, so that a slow pipe or tool holds up no other command. */
#pragma once

#include <jansson.h>

#include "ctl/cli/command.h"

struct edit_request {
    const char *fallback; /* the default policy to set, or NULL */
    json_t *removals;     /* ids and patterns; they are removed first */
    json_t *rules;        /* to be added, in order */
};

/* True for "allow-host" and the other commands that add a rule for each pattern. */
bool edit_request_is_rule_verb(const char *command);

/* These print their errors and return an exit status. Free the request either way. */

/* From rule flags, where each option binds to the rule before it. */
int edit_request_read_flags(struct edit_request *request, const struct invocation *invocation);
/* From operands that are all meant for `verb` ("allow-host", "preset"), as are all options. */
int edit_request_read_operands(struct edit_request *request, const struct invocation *invocation,
                               const char *verb);

/* Appends the rules that lose their effect to `removed`, which may be NULL. It returns an exit
 * status, but prints nothing. */
int edit_request_apply(const struct edit_request *request, json_t *policy, json_t *removed,
                       struct diag *diag);

void edit_request_free(struct edit_request *request);

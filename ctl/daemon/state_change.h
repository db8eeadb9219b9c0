/* The frame round every change to the state directory: lock, edit files, publish. */
#pragma once

#include "common/store/state.h"

/* Waits for the lock that makes changes one at a time. Returns its descriptor, to be closed after
 * change_publish(), or -1. */
int change_begin(const struct state *state, struct diag *diag);

/* Logs who made the change that `summary` describes. If a daemon runs, has it read the files of
 * `sandbox` again (of all, and the CA, if that is NULL) and returns when every worker enforces
 * them; if none does, says so on standard error. */
bool change_publish(const struct state *state, const char *sandbox, const char *summary,
                    struct diag *diag);

/* The same for sandbox.json alone, so that a fault in the policy cannot stand in the way. */
bool change_publish_spec(const struct state *state, const char *sandbox, const char *summary,
                         struct diag *diag);

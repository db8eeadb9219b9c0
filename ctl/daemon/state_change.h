/* The frame round every change to the state directory: lock, edit files, publish. */
#pragma once

#include <jansson.h>

#include "common/store/state.h"

/* Waits until no other change is under way, and keeps all others out. Returns a descriptor, to be
 * closed after change_publish(), or -1. */
int change_begin(const struct state *state, struct diag *diag);

enum change_scope {
    CHANGE_SPEC,      /* sandbox.json, but for its ports and its parent */
    CHANGE_POLICY,    /* its policy, usage or secrets */
    CHANGE_EXISTENCE, /* both, and which sandboxes and ports there are */
};

/* The same for a part of one sandbox, which waits for no change to another. */
int change_begin_in(const struct state *state, const char *sandbox, enum change_scope scope,
                    struct diag *diag);

/* Logs who made the change that `summary` describes. If a daemon runs, has it read the files of
 * `sandbox` again (of all, and the CA, if that is NULL) and returns when every worker enforces
 * them; if none does, says so on standard error. */
bool change_publish(const struct state *state, const char *sandbox, const char *summary,
                    struct diag *diag);

/* The same for a change that answers for whatever is new in the policy, or in all if `sandbox` is
 * NULL. `found` is empty, or the policy before the change if the log has not told of that yet. */
bool change_publish_policy(const struct state *state, const char *sandbox, const char *summary,
                           struct slice found, struct diag *diag);

/* Gives the reason that is logged with this process's changes. It is borrowed, and may be NULL. */
void change_set_note(const char *text);

/* As change_publish() for sandbox.json alone, so that a fault in the policy cannot stand in the
 * way. */
bool change_publish_spec(const struct state *state, const char *sandbox, const char *summary,
                         struct diag *diag);

/* A change that tightens must hold even if it cannot be stored. These put one into force in the
 * daemon's memory, and return false if no daemon did so. */

/* The pause lasts until it is stored, or is ended here. `summary` may be "". */
bool change_pause(const struct state *state, const char *sandbox, bool paused, const char *summary);
/* The policy lasts until the sandbox's file changes. */
bool change_enforce(const struct state *state, const char *sandbox, struct slice policy,
                    const char *summary);
/* Adds to the diagnostic of the failed write that the change holds, and for how long. */
void change_explain_unsaved(struct diag *diag);
/* What the daemon holds so: {"paused": BOOLEAN, "policy": TEXT}; NULL if no daemon answers. */
json_t *change_unsaved(const struct state *state, const char *sandbox);

/* A sandbox's policy.json on disk: reading it, compiling it with those that it extends, and
 * changing it under the sandbox's lock. */
#pragma once

#include <jansson.h>

#include "common/store/state.h"
#include "rules/policy.h"

/* The policy as JSON, checked, with a "rules" array; an empty policy if there is no file. */
json_t *policy_file_read(const struct state *state, const char *sandbox, struct diag *diag);
/* The same from the bytes of any policy file. */
json_t *policy_file_parse(struct slice bytes, struct diag *diag);

/* The compiled policies that bind a sandbox, for judge(). If `own` is given, it stands in for the
 * sandbox's own file. */
struct ruleset *policy_file_ruleset(const struct state *state, const char *sandbox,
                                    const json_t *own, struct diag *diag);
/* The same for a sandbox that has no name yet. `parent` may be NULL. */
struct ruleset *policy_file_ruleset_under(const struct state *state, const char *parent,
                                          const json_t *own, struct diag *diag);
/* Harmless on NULL. */
void policy_file_ruleset_free(struct ruleset *rules);

/* The text of a sandbox's policy. */
struct policy_file {
    char *path;
    struct buffer bytes;
    bool exists;
    bool unsaved; /* the daemon enforces this text, which the disk would not take */
};

/* One change: edit_begin(), alter `policy` (see ctl/rules/policy_json.h), edit_commit(),
 * edit_end(). */
struct edit {
    json_t *policy;
    bool changed; /* set by edit_commit() */

    const struct state *state;
    const char *sandbox;
    struct policy_file original;
    bool from_original;
    struct ruleset *compiled;
    int lock;
};

/* Takes the sandbox's lock and reads the policy, whose rules are not checked yet: that is left to
 * the one compilation of the result. Call edit_end() even if it fails. */
bool edit_begin(struct edit *edit, const struct state *state, const char *sandbox,
                struct diag *diag);
/* The same, but starts from `policy`, whose reference it takes: the file need not be valid. */
bool edit_begin_with(struct edit *edit, const struct state *state, const char *sandbox,
                     json_t *policy, struct diag *diag);
/* After a failure: if the policy was at fault before the change, puts that in `diag` instead, with
 * its file and line, and returns true. */
bool edit_blame_original(const struct edit *edit, struct diag *diag);
/* Compiles the policy, with those that it extends. It must not be changed afterwards. */
const struct ruleset *edit_compile(struct edit *edit, struct diag *diag);
/* Checks, saves and publishes the policy, and logs `summary`. If the daemon refuses it, the old
 * file is put back. If it cannot be saved and only tightens, the daemon enforces it all the same,
 * and the failure says so. */
bool edit_commit(struct edit *edit, const char *summary, struct diag *diag);
void edit_end(struct edit *edit);

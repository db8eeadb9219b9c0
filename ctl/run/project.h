/* A project file on disk: its flags, with the paths that they name resolved, and all that trusting
 * it depends on. Each file is read once, so what was shown and trusted is what is used. */
#pragma once

#include "common/store/state.h"
#include "ctl/run/run_file.h"

#define PROJECT_FILE "egress.json"

/* Owns its members. A zeroed one is empty. */
struct project {
    struct run_file file;
    char *folder; /* without links */
    char *path;   /* in that folder; it may itself be a link */
    /* What must not change: {"content": DIGEST, "links": {PATH: TARGET}, "files": {PATH: DIGEST}}
     */
    json_t *facts;
    json_t *grants;  /* what it asks for, in lines of printable ASCII */
    json_t *notices; /* lines about paths that are absent */

    /* The project's own. */
    const struct state *state;
    char *copies; /* a folder of the state directory with the files that it names, or NULL */
    size_t copy_count;
};

/* Call project_free() even if it fails. */
bool project_load(struct project *project, const struct state *state, const char *path,
                  struct diag *diag);
/* Removes the copies of the files that it names, once its rules have been read. */
void project_drop_copies(struct project *project);
void project_free(struct project *project);

/* Fails if a path that it names has come to lead elsewhere since it was loaded. */
bool project_check_paths(const struct project *project, struct diag *diag);

/* True for a flag such as --from, whose file is read for rules. */
bool project_flag_reads_file(const struct flag *flag);

/* The path under which a file is trusted; it need not exist. The caller frees it. */
char *project_identity(const char *path);

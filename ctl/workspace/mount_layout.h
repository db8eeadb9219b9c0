/* Decides which of the host's files a run sees, from its flags and where it is started. */
#pragma once

#include "ctl/jail/filesystem.h"

/* Owns its members. The paths have no links. */
struct layout {
    char *workspace;       /* NULL if the run has none */
    const char *why_none;  /* then what the working directory is: "your home" */
    char *repository;      /* git's folder, if the workspace is a worktree of one elsewhere */
    char *home;            /* where the private home appears; NULL if it has no place */
    struct paths writable; /* by --writable */
    bool host_files, ephemeral;
};

/* A failure means that the flags contradict each other. */
bool layout_check_flags(const struct invocation *flags, struct diag *diag);

/* Call layout_free() even if it fails. */
bool layout_choose(struct layout *layout, const struct run_options *options, struct diag *diag);
void layout_free(struct layout *layout);

/* Fills the empty plan and the directory of `files`. `kept_home` is the folder that is to appear as
 * the home, and is not used with --host-files. */
bool layout_plan(const struct layout *layout, const struct run_options *options,
                 const char *kept_home, struct jail_files *files, struct diag *diag);

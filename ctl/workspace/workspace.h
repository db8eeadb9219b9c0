/* The files of one run, from outside the jail: what it is to see, and what is checked and told when
 * it has ended. */
#pragma once

#include "ctl/run/summary.h"
#include "ctl/workspace/autorun.h"
#include "ctl/workspace/mount_layout.h"
#include "ctl/workspace/stored_index.h"

/* Owns its members. A zeroed one has not been prepared. */
struct workspace {
    const struct run_options *options;
    struct layout layout;
    struct jail_files files;
    char *home_name;
    int home_lock, stage_socket;
    off_t errors_offset; /* where the command starts to write, if standard error is a file; or -1 */

    struct autorun_scope scope; /* without roots if nothing that the command writes is kept */
    struct autorun_survey survey;
    struct stored_index folders;
    pid_t watchdog;
};

/* Call workspace_free() even if it fails. */
bool workspace_prepare(struct workspace *workspace, const struct run_options *options,
                       struct diag *diag);

/* Starts a process that sweeps the workspace if this one is killed before it can. */
bool workspace_start_watchdog(struct workspace *workspace, pid_t jail, struct diag *diag);

void workspace_print_notices(const struct workspace *workspace);

/* When every process of the jail has ended: sweeps the workspace, and adds the section "files".
 * `terminal_output` is the last that the command printed on its terminal. */
void workspace_conclude(struct workspace *workspace, bool failed, struct slice terminal_output,
                        struct run_summary *summary);

void workspace_free(struct workspace *workspace);

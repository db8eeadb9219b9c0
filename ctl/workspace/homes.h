/* The homes that runs keep, in the state directory. homes/NAME holds:
 *   files         what the command sees as its home
 *   mount-points  see home_mount_points.h
 *   workspace     the path of the last workspace; also the lock that its runs share */
#pragma once

#include "ctl/run/options.h"

#define HOMES_FOLDER "homes"
/* Each workspace's ctl/workspace/folder_index.h, under the name of its own home. */
#define INDEXES_FOLDER "workspaces"

bool home_name_check(const char *name, struct diag *diag);

/* The name of the home that a workspace has by default; NULL is no workspace. The caller frees it.
 */
char *home_name_for(const char *workspace, uid_t uid);

/* The path of one of its parts, relative to the state directory. The caller frees it. */
char *home_part(const char *name, const char *part);

/* Makes it if need be. Returns a descriptor that marks it as in use until it is closed, or -1. */
int home_open(const struct state *state, const char *name, const char *workspace,
              const struct identity *user, struct diag *diag);

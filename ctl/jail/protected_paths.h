/* Keeps the command from the state directories, the daemon's other files, the host's sockets, and
 * the paths of --hide and --read-only. */
#pragma once

#include "ctl/jail/mount_plan.h"
#include "ctl/jail/mount_table.h"
#include "ctl/run/options.h"

/* Adds the guards to a plan whose layout is complete. */
bool protected_paths_plan(struct mount_plan *plan, const struct run_options *options,
                          const struct mount_table *table, struct diag *diag);

/* Pins `real`, which has no links before its last name, and the folders that lead to it, wherever
 * the command could move one aside and plant what it likes where the host will look. */
void protected_paths_pin(struct mount_plan *plan, const char *real, uid_t uid);

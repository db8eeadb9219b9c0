/* Gives the jail an /etc of its own: the plan's MOUNT_ETC_FILE steps, over the host's other files.
 * A mount on the host's file would not do, as the kernel drops it when the host replaces that. */
#pragma once

#include "ctl/jail/mount_calls.h"
#include "ctl/jail/mount_plan.h"
#include "ctl/jail/mount_table.h"

/* Before the other steps. False where no overlay can be had, or one would leave out the mounts
 * inside /etc, as in a container. */
bool etc_layer_by_overlay(struct mounts *mounts, const struct mount_plan *plan,
                          const struct mount_table *table);

/* Otherwise, after them: a folder of symbolic links to the host's entries. */
bool etc_layer_by_links(struct mounts *mounts, const struct mount_plan *plan, struct diag *diag);

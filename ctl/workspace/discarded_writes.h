/* Lists what a command wrote where nothing is kept: the temporary folders, and under --ephemeral
 * the workspace and the home. */
#pragma once

#include <jansson.h>

#include "ctl/jail/mount_plan.h"

/* A list of {"folder", "count", "written": [...], "removed": [...]}, with the first 1,000 paths of
 * each folder, relative to it. `stage` is that of ctl/jail/mount_calls.h, after the jail has ended.
 */
json_t *discarded_list(const struct mount_plan *plan, int stage);

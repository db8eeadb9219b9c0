/* A file that a run shows in its kept home needs an empty one there to be mounted over. A later run
 * that does not show it would find that, and its programs would take it for their settings. */
#pragma once

#include "common/store/state.h"
#include "ctl/jail/mount_plan.h"

/* Removes those that `plan` does not need, unless another run may, and notes those that it will
 * make. `lock` is from home_open(), and `place` is where the plan puts the home. */
void home_mount_points_renew(const struct state *state, const char *name, int lock,
                             const char *place, const struct mount_plan *plan);

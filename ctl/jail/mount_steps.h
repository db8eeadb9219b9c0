/* Carries out the guards and the layout of a plan, in this process's mount namespace. */
#pragma once

#include "ctl/jail/mount_calls.h"
#include "ctl/jail/mount_plan.h"
#include "ctl/run/options.h"

/* The plan is sorted. What is made for the command to write in belongs to `user`. */
bool mount_steps_take(struct mounts *mounts, const struct mount_plan *plan,
                      const struct identity *user, struct diag *diag);

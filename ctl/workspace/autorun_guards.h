/* Keeps the command from changing the files that ctl/workspace/autorun.h finds. */
#pragma once

#include "ctl/jail/mount_plan.h"
#include "ctl/workspace/autorun.h"

/* Holds the copies of git's settings that the command works on, each under its file's number. */
#define GIT_CONFIG_COPIES "/run/git-config"

/* Adds to the survey what its files lead to, by symbolic links or git's settings, and plans the
 * guards of all. The plan's layout shows the workspace. */
void autorun_guard(struct autorun_survey *survey, struct mount_plan *plan, uid_t uid);

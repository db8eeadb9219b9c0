/* The system's files that would not work in the jail as they are. The host's are never changed. */
#pragma once

#include "ctl/jail/mount_plan.h"
#include "ctl/run/options.h"

/* `bundle` is the system's trusted certificates with the proxy's CA added. */
void etc_files_plan(struct mount_plan *plan, const struct run_options *options,
                    struct slice bundle);

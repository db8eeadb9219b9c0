/* Keeps the command from the state directories, the host's sockets, and the paths of --hide and
 * --read-only. */
#pragma once

#include "ctl/jail/mounts.h"
#include "ctl/run/options.h"

/* Also replaces /run, with the folder `run` of the stage. */
bool protect_paths(struct mounts *mounts, const struct run_options *options, int run,
                   struct diag *diag);

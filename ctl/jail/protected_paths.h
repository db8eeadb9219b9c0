/* Keeps the command from the state directories, the host's sockets, and the paths of --hide and
 * --read-only. */
#pragma once

#include "ctl/run/options.h"
#include "ctl/jail/mounts.h"

/* Also replaces /run, with the folder `run` of the stage. */
bool protect_paths(struct stage *stage, const struct setup *setup, int run, struct diag *diag);

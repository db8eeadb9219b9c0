/* Keeps the command from the state directories, the host's sockets, and the paths of --hide and
 * --read-only. */
#pragma once

#include "ctl/jail/setup.h"
#include "ctl/jail/stage.h"

/* Also replaces /run, with the folder `run` of the stage. */
bool protect_paths(struct stage *stage, const struct setup *setup, int run, struct diag *diag);

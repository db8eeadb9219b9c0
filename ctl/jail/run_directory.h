/* The jail's own /run. The host's is where nearly every service has its socket, and covering the
 * whole folder also covers a socket that is made anew while the command runs. */
#pragma once

#include "ctl/run/options.h"

#define RUN_DIRECTORY "/run"

/* Mounts `run`, a folder of the stage, over /run, with the host's links and the few folders there
 * that hold programs and data rather than sockets. */
bool run_directory_replace(const struct run_options *options, int run, struct diag *diag);

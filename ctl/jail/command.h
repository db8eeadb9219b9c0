/* The command, as the jail's first process runs it. */
#pragma once

#include "ctl/run/options.h"

/* Starts the command, passes it the signals that come over the channel, and keeps its time limit,
 * which so holds even while `egressctl run` is suspended. Meanwhile it answers on `programs`,
 * unless that is -1; see ctl/jail/program_finder.h. Returns the status to exit with. */
int command_run_in_jail(const struct run_options *options, int channel, int programs);

/* What a shell makes of a status from waitpid(). */
int command_exit_status(int wait_status);

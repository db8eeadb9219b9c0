/* The command, as the jail's first process runs it. */
#pragma once

#include "ctl/run/options.h"

/* Starts the command, passes it the signals that come over the intercom, and keeps its time limit,
 * which so holds even while `egressctl run` is suspended. Returns the status to exit with. */
int job_run(const struct setup *setup, int intercom);

/* What a shell makes of a status from waitpid(). */
int job_exit_status(int wait_status);

/* What `egressctl run` does while the command runs: it relays the terminal and signals, and
 * attends to the daemon. */
#pragma once

#include "ctl/jail/init.h"
#include "ctl/run/callback_port.h"

struct ending {
    int status;
    bool timed_out; /* by --max-duration */
};

/* Has the command started, and returns when every process of the jail has ended, except perhaps the
 * first. It takes over `start`: the further "variables", and the "home_edits". */
struct ending monitor_jail(struct jail *jail, struct terminal *terminal, json_t *start,
                           struct attachment *attachment, struct callback_port *callback);

/* What `egressctl run` does while the command runs: it relays the terminal and signals, and
 * attends to the daemon. */
#pragma once

#include "ctl/jail/init.h"
#include "ctl/run/attachment.h"

struct ending {
    int status;
    bool timed_out; /* by --max-duration */
};

/* Has the command started, with these further variables, and returns when every process of the
 * jail has ended. */
struct ending monitor_jail(struct jail *jail, struct terminal *terminal, json_t *variables,
                           struct attachment *attachment);

/* What `egressctl run` does while the command runs: it relays the terminal and signals. */
#pragma once

#include "ctl/jail/init.h"

struct ending {
    int status;
    bool timed_out;
    bool daemon_lost;
};

/* Has the command started, with these further variables, and returns when every process of the
 * jail has ended. `daemon` is only watched, for its end. */
struct ending monitor_jail(struct jail *jail, struct terminal *terminal, json_t *variables,
                           int daemon);

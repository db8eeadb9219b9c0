/* The jail's first process. It builds the jail, starts the command and waits for it. When it ends
 * the kernel ends every process in the jail, and it ends when `egressctl run` does. */
#pragma once

#include <jansson.h>

#include "ctl/run/terminal.h"
#include "ctl/jail/filesystem.h"

/* All of it is borrowed. */
struct blueprint {
    const struct setup *setup;
    const struct jail_trust *trust;
    json_t *variables; /* see environment_changes() */
    struct terminal *terminal;
};

struct jail {
    pid_t init;   /* its exit status is the command's, with 128 added to a signal's number */
    int intercom; /* see ctl/jail/channel.h */
};

/* Returns at once, while the jail is being built. The process must have no other thread. */
bool init_spawn(const struct blueprint *blueprint, struct jail *jail, struct diag *diag);

/* The jail's first process. It builds the jail, starts the command and waits for it. When it ends
 * the kernel ends every process in the jail, and it ends when `egressctl run` does. */
#pragma once

#include <jansson.h>

#include "ctl/jail/filesystem.h"
#include "ctl/run/terminal.h"

/* All of it is borrowed. The process completes its own copy of `files`. */
struct jail_plan {
    const struct run_options *options;
    const struct jail_trust *trust;
    struct jail_files *files;
    json_t *variables; /* see environment_changes() */
    struct terminal *terminal;
};

struct jail {
    pid_t init;  /* its exit status is the command's, with 128 added to a signal's number */
    int channel; /* see ctl/jail/channel.h */
};

/* Returns at once, while the jail is being built. The process must have no other thread. */
bool init_spawn(const struct jail_plan *plan, struct jail *jail, struct diag *diag);

#include "ctl/operations/commands.h"

#include "ctl/cli/command_groups.h"

const struct command operations_commands[] = {
    {
        .name = "restart",
        .summary = "Replace the daemon with the installed one, and refuse no connection",
        .details = "The new daemon has the same flags, reads egressd.json again and takes over the "
                   "ports. The old one finishes its open flows, under the same rules, budgets and "
                   "log, for up to 30 minutes (timeouts.drain). If the new one cannot start, the "
                   "old one goes on, and the exit status is 1.",
        .examples = "egressctl restart",
        .run = operations_command_restart,
    },
    {0},
};

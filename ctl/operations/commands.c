#include "ctl/operations/commands.h"

#include "ctl/cli/command_groups.h"

static const struct flag backup_flags[] = {
    {.name = "no-log", .help = "leave the log out"},
    {0},
};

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
    {
        .name = "backup",
        .operands = "FILE",
        .min_operands = 1,
        .max_operands = 1,
        .summary = "Save the settings, CA, sandboxes, secrets and log in one file",
        .details =
            "The daemon may be running. The file is a tar archive under gzip, which only you "
            "can read. It is not encrypted, so keep it out of any folder that you start a run in.",
        .examples = "egressctl backup ~/state.tar.gz\negressctl backup --no-log ~/rules.tar.gz",
        .flags = {backup_flags},
        .run = operations_command_backup,
    },
    {
        .name = "restore",
        .operands = "FILE",
        .min_operands = 1,
        .max_operands = 1,
        .summary = "Replace the state with that of a backup",
        .details = "Stop the daemon first. A file that is cut short, damaged or of a later format "
                   "changes nothing. What is replaced is kept under removed/ in the state "
                   "directory.",
        .examples = "egressctl restore ~/state.tar.gz",
        .run = operations_command_restore,
    },
    {0},
};

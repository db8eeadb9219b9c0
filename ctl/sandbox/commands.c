#include "ctl/cli/command_groups.h"
#include "ctl/sandbox/sandbox.h"

static const struct flag create_flags[] = {
    {.name = "listen",
     .value = "ADDR:PORT",
     .help = "its proxy port; default a free one on 127.0.0.1; none for no port",
     .repeats = true},
    {.name = "source",
     .value = "CIDR",
     .help = "admit only clients from this range",
     .repeats = true},
    {.name = "token", .help = "admit only clients with a password, which is made up and printed"},
    {.name = "extends", .value = "NAME", .help = "add to that sandbox's rules, and be bound by it"},
    {.name = "label",
     .value = "KEY=VALUE",
     .help = "put this into each of its records",
     .repeats = true},
    {.name = "for", .value = "DURATION", .help = "remove it after this long"},
    {0},
};

const struct command sandbox_commands[] = {
    {
        .name = "sandbox create",
        .operands = "NAME",
        .min_operands = 1,
        .max_operands = 1,
        .summary = "Make a sandbox with rules, limits and a port of its own",
        .details = "A new sandbox denies everything, unless it extends another. It keeps its port "
                   "across restarts.\n\n"
                   "Sandboxes can share a port if each has a token or a source range. A client "
                   "must satisfy all that its sandbox declares.",
        .examples = "egressctl sandbox create build --extends default\n"
                    "egressctl sandbox create vm1 --listen 10.0.0.1:3128 --source 10.0.0.11\n"
                    "egressctl sandbox create agent --listen 127.0.0.1:3200 --token\n"
                    "egressctl sandbox create job1 --extends default --label team=web --for 1h",
        .flags = {create_flags, note_flags},
        .run = sandbox_command_create,
    },
    {
        .name = "sandbox token",
        .operands = "NAME",
        .min_operands = 1,
        .max_operands = 1,
        .summary = "Give a sandbox a new token",
        .details = "The old one stops working, and the connections that were made with it are cut.",
        .examples = "egressctl sandbox token agent",
        .flags = {note_flags},
        .run = sandbox_command_token,
    },
    {
        .name = "sandbox ls",
        .summary = "List the sandboxes",
        .examples = "egressctl sandbox ls\negressctl sandbox ls --json",
        .run = sandbox_command_list,
    },
    {
        .name = "sandbox rm",
        .operands = "NAME",
        .min_operands = 1,
        .max_operands = 1,
        .summary = "Cut a sandbox's flows, and set its rules, usage and secrets aside",
        .details = "They are kept under removed/ in the state directory, until you delete them. "
                   "Its records stay in the log. A sandbox that another extends cannot be removed. "
                   "With --json it prints the final usage.",
        .examples = "egressctl sandbox rm build",
        .flags = {note_flags},
        .run = sandbox_command_remove,
    },
    {
        .name = "sandbox pause",
        .operands = "NAME",
        .min_operands = 1,
        .max_operands = 1,
        .summary = "Cut all of a sandbox's traffic at once",
        .details = "This binds the sandboxes that extend it too, and holds across restarts.",
        .examples = "egressctl sandbox pause default",
        .run = sandbox_command_pause,
    },
    {
        .name = "sandbox resume",
        .operands = "NAME",
        .min_operands = 1,
        .max_operands = 1,
        .summary = "Let a paused sandbox's traffic through again",
        .examples = "egressctl sandbox resume default",
        .run = sandbox_command_resume,
    },
    {
        .name = "reload",
        .summary = "Put files that were edited by hand into force",
        .details = "The daemon rereads every sandbox, the CA, the alerts and the leak patterns; "
                   "with -s, that sandbox alone. A file with a fault is named, and what it said "
                   "before stays in force. Changes to egressd.json take `egressctl restart`.",
        .examples = "egressctl reload\negressctl -s build reload",
        .flags = {note_flags},
        .run = sandbox_command_reload,
    },
    {
        .name = "status",
        .summary = "Show the daemon's ports, connections, confinement and faults",
        .details = "The exit status is 1 if no daemon runs.",
        .examples = "egressctl status\negressctl status --json",
        .run = sandbox_command_status,
    },
    {0},
};

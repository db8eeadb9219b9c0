/* The words, flags and help of `egressctl run`, `publish` and `trust`. */
#include "ctl/cli/command_groups.h"
#include "ctl/limits/flags.h"
#include "ctl/rules/flags.h"
#include "ctl/run/options.h"
#include "ctl/run/project_trust.h"
#include "ctl/run/run.h"

const struct command jail_commands[] = {
    {
        .name = "run",
        .operands = "-- COMMAND...",
        .min_operands = 1,
        .max_operands = OPERANDS_ANY,
        .summary = "Run a command whose only way to the network is the proxy",
        .details =
            "The command gets a network of its own, and a temporary sandbox that adds these flags "
            "to the sandbox given by -s. It needs no root, and starts a daemon if none runs. "
            "Variables that look like credentials stay outside. Inside, host.egress.internal is "
            "this machine's localhost, subject to rules such as --allow-host localhost:8080.\n\n"
            "The command can change only its workspace, which is the current folder, and a private "
            "home that is kept for it. It can read the system's programs and your toolchains; your "
            "other files are hidden. What the host would run from the workspace unasked, such as "
            "git's hooks, is read-only, and what the command adds of that kind is set aside.\n\n"
            "At the end, standard error tells what was blocked, with the flags that would allow "
            "it. The exit status is the command's, or 124 after --max-duration, 125 if the jail "
            "could not be built and nothing ran, 126 if the command cannot be executed, and 127 "
            "if it is not found.",
        .examples = "egressctl run --preset npm --max-upload 1MB -- npm install some-package\n"
                    "egressctl run --allow-host api.example.com --read-only ~/notes -- ./agent\n"
                    "egressctl run --allow-tcp git.example.com:22 "
                    "--allow-socket \"$SSH_AUTH_SOCK\" -- git fetch",
        .flags = {rule_flags, limit_max_flags, run_flags},
        .runs_program = true,
        .run = run_jailed,
    },
    {
        .name = "publish",
        .operands = "[[ADDR:]HOSTPORT:]PORT",
        .min_operands = 1,
        .max_operands = 1,
        .summary = "Let this machine reach a port of a run that has started",
        .details = "Name the run with -s. The port is opened on 127.0.0.1 unless ADDR says "
                   "otherwise, until the run ends; a HOSTPORT of 0 takes a free one. Connections "
                   "are logged, and what the command answers counts as upload.",
        .examples = "egressctl -s dev publish 8080:3000",
        .run = publish_command,
    },
    {
        .name = "trust",
        .operands = "[FILE]",
        .max_operands = 1,
        .summary = "Let `run --file` use a project file as it is now",
        .details = "FILE is egress.json if not given. It shows what the file grants, and on a "
                   "terminal asks first. Trust ends when the file changes, or a file that it "
                   "reads rules from, or the target of a link that it names.",
        .examples = "egressctl trust",
        .run = trust_command_add,
    },
    {
        .name = "trust ls",
        .summary = "List the trusted project files, and whether they have changed",
        .examples = "egressctl trust ls",
        .run = trust_command_list,
    },
    {
        .name = "trust rm",
        .operands = "FILE",
        .min_operands = 1,
        .max_operands = 1,
        .summary = "Stop trusting a project file",
        .examples = "egressctl trust rm egress.json",
        .run = trust_command_remove,
    },
    {0},
};

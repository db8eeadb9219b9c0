#include "ctl/secrets/commands.h"

#include "ctl/cli/command_groups.h"

static const struct flag set_flags[] = {
    {.name = "host",
     .value = "PATTERN...",
     .help = "the hosts that may receive the value",
     .repeats = true},
    {.name = "from-env", .value = "VAR", .help = "take the value from this environment variable"},
    {.name = "from-file", .value = "FILE", .help = "take the value from this file"},
    {.name = "from-command",
     .value = "COMMAND",
     .help = "have the daemon run this for the value, outside any jail"},
    {.name = "ttl", .value = "TIME", .help = "how long that value is used (default 5m)"},
    {.name = "oauth",
     .value = "TOKEN_URL",
     .help = "keep the tokens that this URL gives when the sandbox logs in"},
    {.name = "aws", .help = "sign requests with the keys in the AWS_* variables, or the command's"},
    {.name = "in-query", .value = "PARAMETER", .help = "also swap it in this query parameter"},
    {.name = "require", .help = "also refuse requests to those hosts that carry no credentials"},
    {.name = "other-credentials", .help = "let requests to those hosts carry any credentials"},
    {.name = "no-other-credentials", .help = "refuse those again, as for a new secret"},
    {0},
};

static const struct flag scan_flags[] = {
    {.name = "except",
     .value = "PATTERN=HOST",
     .help = "let what that pattern finds be sent to that host",
     .repeats = true},
    {.name = "no-exceptions", .help = "forget the earlier exceptions"},
    {0},
};

static const struct flag pending_flags[] = {
    {.name = "watch", .letter = 'w', .help = "keep running, and prompt for each request"},
    {0},
};

static const struct flag approve_flags[] = {
    {.name = "for",
     .value = "TIME",
     .help = "also admit the same host, method and path for this long"},
    {.name = "always", .help = "also admit them until the grant is removed"},
    {0},
};

const struct command secret_commands[] = {
    {
        .name = "secret set",
        .operands = "NAME",
        .min_operands = 1,
        .max_operands = OPERANDS_ANY,
        .summary = "Keep a key outside the sandbox, which gets a placeholder",
        .details = "`env` and `run --secret` put the placeholder in the variable NAME. The proxy "
                   "swaps it for the value in request headers, only towards the secret's hosts and "
                   "only over verified TLS, and masks the value in their responses. Those hosts "
                   "take no other credentials, so that nothing can be sent to a stranger's account "
                   "there. A secret "
                   "allows no host by itself.\n\n"
                   "The value is read from standard input unless a flag names its source. Setting "
                   "a secret again keeps its placeholder, and without --host also its hosts.\n\n"
                   "A command is run by `sh -c` when a request needs the value, as the daemon's "
                   "user and with its PATH. With --aws it prints the JSON of a credential_process. "
                   "If it fails, the request gets 503 secret_unavailable.",
        .examples =
            "egressctl secret set API_KEY --host api.example.com --from-env API_KEY\n"
            "gh auth token | egressctl secret set GH_TOKEN --host github.com api.github.com\n"
            "egressctl secret set GH_TOKEN --host api.github.com --from-command 'gh auth token'\n"
            "egressctl secret set LOGIN --host api.example.com --oauth https://example.com/token",
        .flags = {set_flags},
        .run = run_secret_set,
    },
    {
        .name = "secret ls",
        .summary = "List the secrets, without their values",
        .examples = "egressctl secret ls",
        .run = run_secret_ls,
    },
    {
        .name = "secret rm",
        .operands = "NAME...",
        .min_operands = 1,
        .max_operands = OPERANDS_ANY,
        .summary = "Forget a secret; its placeholder stops working",
        .examples = "egressctl secret rm API_KEY",
        .run = run_secret_rm,
    },
    {
        .name = "scan",
        .operands = "[off|log|block]",
        .max_operands = 1,
        .summary = "Look for keys and tokens in what the sandbox sends",
        .details =
            "URLs, headers, bodies and WebSocket messages are checked for stored secrets, private "
            "keys and well-known tokens. `log` notes a finding in the request's record; `block` "
            "stops the request before the match is forwarded. Tunnels are not scanned, and a "
            "sandbox that means to hide a key can encode it in a way that no scanner knows.\n\n"
            "Your own patterns go in leak-patterns.txt in the state directory, one a line: NAME "
            "HOSTS REGEX.",
        .examples = "egressctl scan block\negressctl scan --except private-key=api.example.com",
        .flags = {scan_flags},
        .run = run_scan,
    },
    {
        .name = "pending",
        .summary = "Show the requests that wait for approval",
        .details = "Requests are held by `ask-host` and `policy ask`. Those of every sandbox are "
                   "shown, unless -s names one. With --watch and --json, each new one is printed "
                   "on a line, and nothing is asked.",
        .examples = "egressctl pending\negressctl pending --watch",
        .flags = {pending_flags},
        .run = run_pending,
    },
    {
        .name = "approve",
        .operands = "ID",
        .min_operands = 1,
        .max_operands = 1,
        .summary = "Let one waiting request through",
        .details = "A grant, stored by --for or --always, beats ask rules and nothing else. "
                   "`rules` lists it and `remove` deletes it.",
        .examples = "egressctl approve 3f9c01ab\negressctl approve 3f9c01ab --for 10m",
        .flags = {approve_flags, note_flags},
        .run = run_approve,
    },
    {
        .name = "deny",
        .operands = "ID",
        .min_operands = 1,
        .max_operands = 1,
        .summary = "Refuse one waiting request",
        .examples = "egressctl deny 3f9c01ab",
        .run = run_deny,
    },
    {0},
};

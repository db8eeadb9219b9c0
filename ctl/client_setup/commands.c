#include "ctl/client_setup/commands.h"

#include "ctl/cli/command_groups.h"

static const struct flag env_flags[] = {
    {.name = "format", .value = "FORMAT", .help = "sh (the default), fish, dotenv, docker or json"},
    {.name = "proxy-host",
     .value = "HOST",
     .help = "the proxy's name or address, perhaps with a port, as the sandbox sees it"},
    {.name = "ca-dir", .value = "DIR", .help = "where the sandbox sees the files of `ca export`"},
    {0},
};

static const struct flag export_flags[] = {
    {.name = "ca-dir", .value = "DIR", .help = "where the sandbox will see them, if elsewhere"},
    {0},
};

static const struct flag import_flags[] = {
    {.name = "cert", .value = "FILE", .help = "the CA's certificate, perhaps with its chain"},
    {.name = "key", .value = "FILE", .help = "its RSA or ECDSA key, without a passphrase"},
    {0},
};

static const struct flag rotate_flags[] = {
    {.name = "drop-old", .help = "make no new CA, but stop trusting those that were replaced"},
    {0},
};

const struct command trust_commands[] = {
    {
        .name = "env",
        .summary = "Print the variables that send clients through the proxy",
        .details = "They name the proxy and make curl, wget, git, apt, Python, Node, Java and "
                   "others trust its CA.\n\n"
                   "They confine nothing: a process of the same user can ignore them, or run "
                   "egressctl. To confine one, use `egressctl run` or `egressctl firewall`.\n\n"
                   "The docker format is a file for `docker run --env-file`.",
        .examples = "eval \"$(egressctl env)\"\n"
                    "egressctl env --format fish | source\n"
                    "egressctl env --format docker --proxy-host 172.17.0.1 --ca-dir /etc/egress",
        .flags = {env_flags},
        .run = run_env,
    },
    {
        .name = "connect",
        .operands = "HOST PORT",
        .min_operands = 2,
        .max_operands = 2,
        .summary = "Join standard input and output to a host, through the proxy",
        .details = "Anything but HTTP needs an allow-tcp rule. Without -s or --state, it uses the "
                   "proxy that EGRESS_PROXY names, as `egressctl env` and `egressctl run` set it.",
        .examples = "ssh -o ProxyCommand='egressctl connect %h %p' git@git.example.com",
        .stateless = true,
        .run = run_connect,
    },
    {
        .name = "ca cert",
        .summary = "Print the CA's certificate",
        .examples = "egressctl ca cert > egress.crt\negressctl ca cert --json",
        .run = run_ca_cert,
    },
    {
        .name = "ca bundle",
        .summary = "Print the system's roots together with the CA",
        .details = "The roots are those of SSL_CERT_FILE, if that is set.",
        .examples = "egressctl ca bundle > bundle.crt",
        .run = run_ca_bundle,
    },
    {
        .name = "ca export",
        .operands = "DIR",
        .min_operands = 1,
        .max_operands = 1,
        .summary = "Write the trust files for mounting into a sandbox",
        .details = "These are the certificate, the bundle, a Java trust store, and settings for "
                   "wget and apt. The key is never among them.",
        .examples = "egressctl ca export ./trust --ca-dir /etc/egress",
        .flags = {export_flags},
        .run = run_ca_export,
    },
    {
        .name = "ca import",
        .summary = "Replace the CA with one of your own",
        .details = "It may be a root, or an intermediate with or without its chain. The files are "
                   "PEM or DER, and - is standard input. The old CA and its key are kept "
                   "under removed/ in the state directory.",
        .examples = "egressctl ca import --cert sandbox-ca.crt --key sandbox-ca.key",
        .flags = {import_flags},
        .run = run_ca_import,
    },
    {
        .name = "ca rotate",
        .summary = "Replace the CA with a new one, keeping the old one trusted",
        .details = "The new CA signs at once, and the bundle holds both. Hand the bundle out "
                   "again, then drop the old CA.",
        .examples = "egressctl ca rotate\negressctl ca rotate --drop-old",
        .flags = {rotate_flags},
        .run = run_ca_rotate,
    },
    {0},
};

#include "ctl/cli/command_groups.h"
#include "ctl/firewall/firewall.h"

static const struct flag subject_flags[] = {
    {.name = "uid", .value = "USER", .help = "the processes of this user"},
    {.name = "except-uid",
     .value = "USER",
     .help = "those of every user but this one, which egressd runs as"},
    {.name = "cgroup", .value = "PATH", .help = "those in this cgroup (version 2) or below it"},
    {.name = "interface", .value = "IF", .help = "the containers or machines behind it"},
    {.name = "source",
     .value = "CIDR",
     .help = "only those of them that have these addresses",
     .repeats = true},
    {.name = "backend", .value = "iptables|nft", .help = "by default nft, where it works"},
    {0},
};

static const struct flag exit_flags[] = {
    {.name = "allow-local",
     .value = "PORT[-PORT][/udp]",
     .help = "leave these ports of this machine open, unjudged",
     .repeats = true},
    {.name = "allow-inbound", .help = "let it answer connections that others open to it"},
    {.name = "transparent",
     .value = "[ADDR:]PORT",
     .help = "use no state directory: egressd's --transparent port",
     .repeats = true},
    {.name = "dns", .value = "[ADDR:]PORT", .help = "likewise its --dns port", .repeats = true},
    {.name = "listen",
     .value = "[ADDR:]PORT",
     .help = "likewise its proxy port, if clients use it",
     .repeats = true},
    {0},
};

const struct command firewall_commands[] = {
    {
        .name = "firewall apply",
        .summary = "Confine a user, a cgroup or an interface to the proxy",
        .details = "Their TCP and DNS go to listeners of the sandbox, and all else is rejected, "
                   "for IPv4 and IPv6. Connections that are open are cut. While no daemon runs, "
                   "nothing gets out.\n\n"
                   "It needs root. The rules last until `firewall remove`; applying again replaces "
                   "them. Under systemd they are also saved for the next boot, unless they are for "
                   "a cgroup or in iptables: those need the unit egress-firewall@.",
        .examples = "egressctl -s agent firewall apply --uid agent\n"
                    "egressctl firewall apply --interface docker0\n"
                    "egressctl firewall apply --except-uid 1337 --transparent 3129 --dns 3153",
        .flags = {subject_flags, exit_flags},
        .stateless = true,
        .run = firewall_apply,
    },
    {
        .name = "firewall remove",
        .summary = "Take a firewall's rules away",
        .details = "The listeners close when the last firewall of their sandbox has gone.",
        .examples = "egressctl firewall remove --uid agent",
        .flags = {subject_flags, exit_flags},
        .stateless = true,
        .run = firewall_remove,
    },
    {
        .name = "firewall show",
        .summary = "Print the rules that apply would load, and change nothing",
        .examples = "egressctl firewall show --interface docker0 --backend iptables",
        .flags = {subject_flags, exit_flags},
        .stateless = true,
        .run = firewall_show,
    },
    {
        .name = "firewall status",
        .summary = "Tell whether a firewall is in force",
        .details = "It asks the kernel, and exits with 1 unless all of the rules are there. "
                   "Without a user, cgroup or interface it lists every firewall.",
        .examples = "egressctl firewall status\negressctl firewall status --uid agent",
        .flags = {subject_flags, exit_flags},
        .stateless = true,
        .run = firewall_status,
    },
    {0},
};

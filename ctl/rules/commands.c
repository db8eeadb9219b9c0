#include "ctl/rules/commands.h"

#include "ctl/cli/command_groups.h"
#include "ctl/rules/flags.h"

#define PATTERN_HELP                                                                               \
    "  example.com       that name alone\n"                                                        \
    "  *.example.com     its subdomains at any depth, but not itself\n"                            \
    "  ~REGEX            whole names that a PCRE2 expression matches\n"                            \
    "  *                 every name and address\n"                                                 \
    "  192.0.2.7         an address; IPv6 with a port is [2001:db8::7]:443\n"                      \
    "\n"                                                                                           \
    "Add :8443, :8000-8999 or :* for ports. Without that, blocks and ranges cover every port, "    \
    "and other rules 80 and 443."

#define ADDS_RULES .max_operands = OPERANDS_ANY, .flags = {rule_option_flags}, .run = run_rule_verb

static const struct flag check_flags[] = {
    {.name = "method", .value = "METHOD", .help = "the request's method, if not GET"},
    {.name = "body", .help = "the request has a body"},
    {.name = "body-file",
     .value = "FILE",
     .help = "its body, for rules with --api; - is standard input"},
    {.name = "address", .value = "IP", .help = "suppose that the name resolves to this"},
    {0},
};

static const struct flag rules_flags[] = {
    {.name = "history", .help = "show who added each, when and why"},
    {0},
};

static const struct flag proxy_flags[] = {
    {"remove", "ID|PATTERN", "delete rules, before any is added", .repeats = true},
    {0},
};

const struct command rule_commands[] = {
    {
        .name = "allow-host",
        .operands = "PATTERN...",
        .summary = "Allow HTTP and HTTPS to hosts",
        .details = "Traffic is decrypted and judged request by request. A pattern is one "
                   "of:\n\n" PATTERN_HELP,
        .examples = "egressctl allow-host example.com '*.example.com'\n"
                    "egressctl allow-host api.example.com --method GET,HEAD --path '/v1/**'\n"
                    "egressctl allow-host wiki.example.com --private --for 1h\n"
                    "egressctl allow-host mcp.example.com --api mcp --where 'tool=get_*,list_*'\n"
                    "egressctl allow-host --from hosts.txt",
        ADDS_RULES,
    },
    {
        .name = "allow-repo",
        .operands = "HOST/OWNER/NAME...",
        .min_operands = 1,
        .max_operands = OPERANDS_ANY,
        .summary = "Allow fetching a git repository, and pushing some branches",
        .details =
            "It takes a clone URL too, and writes ordinary rules, which `remove` with the same "
            "name deletes. On github.com they also allow reading the repository through the "
            "REST and GraphQL APIs. No call of those can move a branch.",
        .examples = "egressctl allow-repo github.com/acme/app --push 'agent/*' --pull-requests",
        .flags = {repo_option_flags},
        .run = run_rule_verb,
    },
    {
        .name = "block-host",
        .operands = "PATTERN...",
        .summary = "Refuse hosts, or some requests to them",
        .details =
            "A more specific allow beats a plain block. A block with methods, paths or a regular "
            "expression beats everything. A pattern is one of:\n\n" PATTERN_HELP,
        .examples = "egressctl block-host ads.example.com\n"
                    "egressctl block-host api.example.com --method DELETE",
        ADDS_RULES,
    },
    {
        .name = "bypass-host",
        .operands = "PATTERN...",
        .summary = "Allow hosts without decrypting their TLS",
        .details =
            "For clients that pin certificates or present their own. The name in the TLS "
            "handshake must match, and cleartext HTTP is still judged. The log sees bytes, "
            "not requests, so such a host can have no method, path or ask rule and no secret.",
        .examples = "egressctl bypass-host pinned.example.com",
        ADDS_RULES,
    },
    {
        .name = "allow-tcp",
        .operands = "TARGET:PORT...",
        .summary = "Allow raw TCP, such as ssh or a database",
        .details = "TARGET is a host pattern or a range of addresses. The port is required.",
        .examples = "egressctl allow-tcp git.example.com:22\n"
                    "egressctl allow-tcp 10.1.0.0/16:5432",
        ADDS_RULES,
    },
    {
        .name = "ask-host",
        .operands = "PATTERN...",
        .summary = "Hold requests to hosts until a person approves",
        .details =
            "With methods or paths, only the requests that fit are held, and the other rules "
            "decide about the rest.",
        .examples = "egressctl ask-host api.example.com --method POST,DELETE",
        ADDS_RULES,
    },
    {
        .name = "allow-cidr",
        .operands = "CIDR...",
        .summary = "Allow ranges of addresses",
        .details =
            "Clients may connect to them by address, and allowed names may resolve into "
            "them. A private range opens only to a rule at least as long as its built-in block.",
        .examples = "egressctl allow-cidr 10.1.0.0/16",
        ADDS_RULES,
    },
    {
        .name = "block-cidr",
        .operands = "CIDR...",
        .summary = "Refuse ranges of addresses",
        .details = "This also refuses allowed names that resolve into them.",
        .examples = "egressctl block-cidr 203.0.113.0/24 2001:db8::/32",
        ADDS_RULES,
    },
    {
        .name = "bypass-cidr",
        .operands = "CIDR...",
        .summary = "Allow ranges of addresses without decrypting their TLS",
        .details =
            "Only connections made by address are left undecrypted, not those made by a name "
            "that resolves into the range.",
        .examples = "egressctl bypass-cidr 192.0.2.0/24:443",
        ADDS_RULES,
    },
    {
        .name = "policy",
        .operands = "[deny|allow|ask|audit]",
        .max_operands = 1,
        .summary = "Set or show what happens when no rule matches",
        .details =
            "It is deny until you change it. audit lets through what no rule allows and logs it "
            "as would_block. Blocks and the guard on private addresses hold under all four.",
        .examples = "egressctl policy audit",
        .flags = {note_flags},
        .run = run_policy,
    },
    {
        .name = "proxy",
        .operands = "[SANDBOX]",
        .max_operands = 1,
        .summary = "Make several changes at once",
        .details = "All of them take effect together, or none does. An option such as --method "
                   "belongs to the rule before it.",
        .examples =
            "egressctl proxy --policy deny --preset pypi --allow-host example.com --method GET",
        .flags = {rule_flags, proxy_flags},
        .run = run_proxy,
    },
    {
        .name = "rules",
        .summary = "List the rules in force, inherited ones too",
        .examples = "egressctl rules\negressctl rules --history",
        .flags = {rules_flags},
        .run = run_rules,
    },
    {
        .name = "remove",
        .operands = "ID|PATTERN...",
        .min_operands = 1,
        .max_operands = OPERANDS_ANY,
        .summary = "Delete rules",
        .details =
            "A pattern deletes every rule that has it, whatever its action, methods and paths, and "
            "HOST/OWNER/NAME those of allow-repo. "
            "Open flows that are then denied are cut.",
        .examples = "egressctl remove example.com",
        .flags = {note_flags},
        .run = run_remove,
    },
    {
        .name = "check",
        .operands = "TARGET",
        .min_operands = 1,
        .max_operands = 1,
        .summary = "Show what would happen to a request, and why",
        .details =
            "TARGET is a URL, or HOST[:PORT] for GET / over TLS. Nothing is sent or resolved. "
            "The exit status is 0 if it would be let through, and 1 if it would be refused or "
            "held, also because a limit is used up.",
        .examples = "egressctl check https://api.example.com/v1/items --method POST\n"
                    "egressctl check wiki.example.com --address 10.1.2.3",
        .flags = {check_flags},
        .run = run_check,
    },
    {
        .name = "export",
        .summary = "Print the policy as JSON",
        .examples = "egressctl export > policy.json",
        .run = run_export,
    },
    {
        .name = "import",
        .operands = "FILE",
        .min_operands = 1,
        .max_operands = 1,
        .summary = "Replace the policy with that of a file",
        .details =
            "FILE is what export prints, or the proxy-config.json of a Docker sandbox; - is "
            "standard input. For Docker's, each place where the result is stricter is reported. "
            "Limits and the scan stay as they are unless the file has them.",
        .examples = "egressctl import policy.json",
        .flags = {note_flags},
        .run = run_import,
    },
    {
        .name = "preset list",
        .summary = "List the ready-made sets of rules",
        .examples = "egressctl preset list",
        .run = run_preset_list,
    },
    {
        .name = "preset show",
        .operands = "NAME...",
        .min_operands = 1,
        .max_operands = OPERANDS_ANY,
        .summary = "Show a preset's rules, and how data could still leave",
        .examples = "egressctl preset show github",
        .stateless = true,
        .run = run_preset_show,
    },
    {
        .name = "preset add",
        .operands = "NAME...",
        .min_operands = 1,
        .max_operands = OPERANDS_ANY,
        .summary = "Add the rules of presets",
        .details =
            "npm, apt and conda take their hosts from your own settings for that tool, as they "
            "are now. A mirror inside your network needs --private.",
        .examples = "egressctl preset add pypi github\n"
                    "egressctl preset add crates --min-age 7d",
        .flags = {preset_option_flags},
        .run = run_preset_add,
    },
    {
        .name = "preset remove",
        .operands = "NAME...",
        .min_operands = 1,
        .max_operands = OPERANDS_ANY,
        .summary = "Delete the rules that presets brought",
        .details = "A rule stays if you also added it yourself, or if another preset needs it.",
        .examples = "egressctl preset remove github",
        .flags = {note_flags},
        .run = run_preset_remove,
    },
    {0},
};

#include "ctl/rules/flags.h"

#include "ctl/cli/output.h"
#include "ctl/rules/edit_request.h"
#include "ctl/rules/policy_file.h"
#include "ctl/rules/rule_warnings.h"

#define REPEATED(name, value, help)                                                                \
    {                                                                                              \
        name, value, help, .repeats = true                                                         \
    }

#define LIFE_OPTIONS                                                                               \
    REPEATED("private", NULL, "also reach loopback, private and this machine's addresses"),        \
        REPEATED("for", "DURATION", "let the rule expire after this long"),                        \
        REPEATED("note", "TEXT", "keep a remark with the rule")

#define PACKAGE_OPTIONS                                                                            \
    REPEATED("min-age", "DURATION", "from a package registry, nothing published more recently"),   \
        REPEATED("min-age-except", "GLOB,...", "spare these packages"),                            \
        REPEATED("lockfile", "FILE", "only the packages and versions in this lock file"),          \
        REPEATED("package-index", "URL", "where a mirror lists the files that this rule covers"),  \
        REPEATED("downloads-only", NULL,                                                           \
                 "send a registry nothing but plain requests for packages")

#define RULE_OPTIONS                                                                               \
    REPEATED("method", "METHODS", "only these methods, such as GET,HEAD; not for tunnels"),        \
        REPEATED("path", "GLOB", "likewise these paths; * stays within a segment, ** does not"),   \
        REPEATED("api", "NAME", "read requests as this API, such as git, graphql or mcp"),         \
        REPEATED("where", "FACT=GLOB,...", "only the actions that have such a fact"),              \
        REPEATED("provider-tool", "NAMES", "let a model's provider run these tools of its own"),   \
        PACKAGE_OPTIONS, LIFE_OPTIONS,                                                             \
        REPEATED("from", "FILE", "also take patterns from a list; - is standard input")

#define REPO_OPTIONS                                                                               \
    REPEATED("push", "GLOB", "let a repository's matching branches be created and updated"),       \
        REPEATED("pull-requests", NULL, "let its pull requests be opened and commented on")

const struct flag repo_option_flags[] = {REPO_OPTIONS, LIFE_OPTIONS, {0}};

const struct flag preset_option_flags[] = {PACKAGE_OPTIONS, LIFE_OPTIONS, {0}};

const struct flag rule_option_flags[] = {RULE_OPTIONS, {0}};

const struct flag rule_flags[] = {
    {"policy", "deny|allow|ask|audit", "what happens when no rule matches", .repeats = false},
    REPEATED("preset", "NAME", "add a ready-made set of rules"),
    REPEATED("allow-host", "PATTERN", "allow HTTP and HTTPS, judged request by request"),
    REPEATED("block-host", "PATTERN", "refuse"),
    REPEATED("bypass-host", "PATTERN", "allow TLS without decrypting it"),
    REPEATED("ask-host", "PATTERN", "hold each request for approval"),
    REPEATED("allow-tcp", "TARGET:PORT", "allow raw bytes"),
    REPEATED("allow-cidr", "CIDR", "allow a range of addresses"),
    REPEATED("block-cidr", "CIDR", "refuse a range of addresses"),
    REPEATED("bypass-cidr", "CIDR", "allow TLS to a range without decrypting it"),
    REPEATED("allow-repo", "HOST/OWNER/NAME", "allow fetching a git repository"),
    RULE_OPTIONS,
    REPO_OPTIONS,
    {0},
};

static bool table_has(const struct flag *table, const char *name)
{
    while (table->name && strcmp(table->name, name) != 0)
        table++;
    return table->name != NULL;
}

bool flag_fits_verb(const struct flag *flag, const char *verb)
{
    return table_has(strcmp(verb, "preset") == 0       ? preset_option_flags
                     : strcmp(verb, "allow-repo") == 0 ? repo_option_flags
                                                       : rule_option_flags,
                     flag->name);
}

bool flag_is_rule_option(const struct flag *flag)
{
    return table_has(rule_option_flags, flag->name) || table_has(repo_option_flags, flag->name);
}

bool flag_starts_rule(const struct flag *flag)
{
    return flag->repeats && table_has(rule_flags, flag->name) && !flag_is_rule_option(flag);
}

static int advise(const struct state *state, const char *parent, const json_t *policy,
                  const json_t *added)
{
    struct diag diag;
    struct ruleset *rules = policy_file_ruleset_under(state, parent, policy, &diag);
    bool ok = rules && advice_give(rules, added, &diag);

    policy_file_ruleset_free(rules);
    return ok ? EXIT_DONE : fail_with(EXIT_REFUSED, &diag);
}

int rule_flags_apply(const struct invocation *invocation, const char *parent, json_t *policy)
{
    struct edit_request request;
    struct diag diag;
    int status = edit_request_read_flags(&request, invocation);

    if (status == EXIT_DONE &&
        (status = edit_request_apply(&request, policy, NULL, &diag)) != EXIT_DONE)
        fail_with(status, &diag);
    if (status == EXIT_DONE && json_array_size(request.rules))
        status = advise(&invocation->state, parent, policy, request.rules);
    edit_request_free(&request);
    return status;
}

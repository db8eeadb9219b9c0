#include "ctl/rules/flags.h"

#include "ctl/cli/output.h"
#include "ctl/rules/advice.h"
#include "ctl/rules/edit_request.h"
#include "ctl/rules/policy_file.h"

#define REPEATED(name, value, help)                                                                \
    {                                                                                              \
        name, value, help, .repeats = true                                                         \
    }

#define LIFE_OPTIONS                                                                               \
    REPEATED("private", NULL, "also reach loopback, private and this machine's addresses"),        \
        REPEATED("for", "DURATION", "let the rule expire after this long"),                        \
        REPEATED("note", "TEXT", "keep a remark with the rule")

#define RULE_OPTIONS                                                                               \
    REPEATED("method", "METHODS", "only these methods, such as GET,HEAD; not for tunnels"),        \
        REPEATED("path", "GLOB", "likewise these paths; * stays within a segment, ** does not"),   \
        LIFE_OPTIONS,                                                                              \
        REPEATED("from", "FILE", "also take patterns from a list; - is standard input")

const struct flag preset_option_flags[] = {LIFE_OPTIONS, {0}};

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
    RULE_OPTIONS,
    {0},
};

static int advise(const struct state *state, const char *parent, const json_t *policy,
                  const json_t *added)
{
    struct diag diag;
    struct ruleset *rules = policy_file_ruleset_under(state, parent, policy, &diag);
    bool ok = rules && advice_give(rules, added, &diag);

    policy_file_ruleset_free(rules);
    return ok ? EXIT_DONE : fail(EXIT_REFUSED, "%s", diag.text);
}

int rule_flags_apply(const struct invocation *invocation, const char *parent, json_t *policy)
{
    struct edit_request request;
    struct diag diag;
    int status = edit_request_read_flags(&request, invocation);

    if (status == EXIT_DONE &&
        (status = edit_request_apply(&request, policy, NULL, &diag)) != EXIT_DONE)
        fail(status, "%s", diag.text);
    if (status == EXIT_DONE && json_array_size(request.rules))
        status = advise(&invocation->state, parent, policy, request.rules);
    edit_request_free(&request);
    return status;
}

/* `check`: puts one destination to the code that the daemon enforces with, and tells each step. */
#include <ctype.h>
#include <stdlib.h>

#include "api/models/models.h"
#include "common/clock.h"
#include "common/net/interfaces.h"
#include "common/store/file.h"
#include "common/text.h"
#include "common/units.h"
#include "ctl/cli/output.h"
#include "ctl/daemon/client.h"
#include "ctl/daemon/state_change.h"
#include "ctl/rules/commands.h"
#include "ctl/rules/fix_rule.h"
#include "ctl/rules/policy_file.h"
#include "ctl/secrets/secrets_file.h"
#include "rules/decision_trace.h"
#include "rules/limit.h"
#include "rules/package_rules.h"

enum { MATCHES_SHOWN = 20, BODY_FILE_MAX = 64 << 20 };

struct check {
    struct destination destination;
    struct request_facts request;
    char method[METHOD_MAX + 1];
    struct slice url_query;
    struct buffer body;
    struct api_actions actions;
    bool cleartext;
    struct address address; /* none if it would take a lookup */

    struct policy_query query;
    struct machine machine;
    struct verdict verdict;
    struct refusal refusal;
    struct buffer condition; /* on which it is allowed, and which only a request could test */
    json_t *steps;
    size_t matches;
};

static bool read_scheme(struct slice *target, struct check *check, struct diag *diag)
{
    struct slice rest = *target, scheme = slice_split(&rest, ':');

    if (!slice_starts_with(rest, SLICE("//")))
        return true;
    *target = slice_skip(rest, 2);
    check->request.has_upgrade |=
        slice_equals_nocase(scheme, SLICE("ws")) || slice_equals_nocase(scheme, SLICE("wss"));
    check->cleartext =
        slice_equals_nocase(scheme, SLICE("http")) || slice_equals_nocase(scheme, SLICE("ws"));
    return check->cleartext || slice_equals_nocase(scheme, SLICE("https")) ||
           slice_equals_nocase(scheme, SLICE("wss")) ||
           diag_quote(diag, scheme,
                      "is not http, https, ws or wss; for other protocols give HOST:PORT");
}

static bool read_target(const char *text, struct check *check, struct diag *diag)
{
    struct destination *destination = &check->destination;
    struct slice rest = slice_trim(slice_of(text));
    struct address bare;

    if (!read_scheme(&rest, check, diag))
        return false;
    struct slice authority = slice_take(rest, strcspn(rest.data, "/?#"));
    rest = slice_skip(rest, authority.length);
    check->request.path = slice_take(rest, strcspn(rest.data, "?#"));
    check->url_query =
        slice_skip(slice_take(rest, strcspn(rest.data, "#")), check->request.path.length + 1);
    while (memchr(authority.data, '@', authority.length))
        slice_split(&authority, '@');

    if (address_parse(authority, &bare))
        host_from_address(&bare, &destination->host);
    else if (!authority_parse(authority, &destination->host, &destination->port, diag))
        return false;
    host_translate_alias(&destination->host);
    if (!destination->port)
        destination->port = check->cleartext ? 80 : 443;
    return true;
}

static bool read_method(const char *text, struct check *check, struct diag *diag)
{
    size_t length =
        strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_");

    if (!length || text[length] || length > METHOD_MAX)
        return diag_quote(diag, slice_of(text), "is not one method such as GET or POST");
    for (size_t i = 0; i < length; i++)
        check->method[i] = (char)toupper((unsigned char)text[i]);
    check->request.method = (struct slice){check->method, length};
    return true;
}

static bool read_address(const char *text, struct check *check, struct diag *diag)
{
    const struct host *host = &check->destination.host;
    struct host given;

    check->address = host->address;
    if (!text && slice_equals(host_slice(host), SLICE("localhost")))
        text = "127.0.0.1";
    if (!text)
        return true;
    if (!host_parse(slice_of(text), &given, NULL) || !host_is_address(&given))
        return diag_quote(diag, slice_of(text), "is not an IP address, which --address needs");
    if (host_is_address(host) && !host_equals(host, &given))
        return diag_set(diag, "--address is what a name resolves to, but %s is an address already",
                        host->text);
    check->address = given.address;
    return true;
}

static bool read_arguments(const struct invocation *invocation, struct check *check,
                           struct diag *diag)
{
    const char *method = flag_value(invocation, "method");
    const char *file = flag_value(invocation, "body-file");

    check->request.has_body = file || flag_given(invocation, "body");
    return read_target(invocation->operands[0], check, diag) &&
           read_method(method ? method
                       : file ? "POST"
                              : "GET",
                       check, diag) &&
           (!file || file_read_input(file, BODY_FILE_MAX, &check->body, diag)) &&
           read_address(flag_value(invocation, "address"), check, diag);
}

/* Adds a step that says `what` about a rule, which may be NULL. */
static void add_step(struct check *check, const char *step, const struct rule *rule,
                     const char *what)
{
    const struct ruleset *rules = check->query.question.rules;
    struct buffer text = {0}, printable = {0};

    if (rule) {
        const struct ruleset *level = ruleset_holding(rules, rule);
        buffer_printf(&text, "%s `", rule->id);
        rule_describe(rule, &text);
        buffer_printf(&text, "`%s%s ", level == rules ? "" : " of ",
                      level == rules ? "" : level->sandbox);
    }
    buffer_append(&text, slice_of(what));
    text_printable(&printable, buffer_slice(&text));
    json_array_append_new(check->steps,
                          json_pack("{ss ss* ss}", "step", step, "rule", rule ? rule->id : NULL,
                                    "text", buffer_text(&printable)));
    buffer_free(&printable);
    buffer_free(&text);
}

static void tell_match(const struct rule *rule, void *context)
{
    struct check *check = context;
    const char *what = "matches";

    if (pattern_match_host(rule->pattern, &check->destination.host) == MATCH_NO ||
        check->matches++ >= MATCHES_SHOWN)
        return;
    if (!rule_in_force(rule, check->query.question.now_ms))
        what = rule_has_expired(rule, check->query.question.now_ms)
                   ? "has expired"
                   : "is shadowed by a rule that will expire";
    else if (!port_set_has(&rule->pattern->ports, check->destination.port))
        what =
            rule->pattern->ports.only_ends ? "is for ports 80 and 443 only" : "is for other ports";
    else if (!rule_fits_request(rule, &check->request))
        what = "covers the host, but does not fit the request";
    add_step(check, "rules", rule, what);
}

static void tell_trace(struct check *check, const char *step, const struct decision_trace *trace)
{
    static const char *const grounds[] = {
        [STEP_OWNER] = "decides: no rule is more specific, and none as specific is stronger",
        [STEP_FILTER] = "decides: it is a filter, and comes before all others",
        [STEP_INHERITED] = "decides: a parent's blocks and asks bind its children",
        [STEP_NARROWED] = "owns the host, so a request must fit it or another as specific",
        [STEP_GRANT] = "decides: it answers the ask in advance",
        [STEP_INSPECTED] = "must see the requests, so the tunnel is refused",
        [STEP_METERED] = "would tunnel it, but a limit on tokens or cost must see the requests",
        [STEP_REGEX_LIMIT] = "hit the match limit, which denies",
        [STEP_READINGS] = "has paths, and this path has too many readings to judge",
        [STEP_ADDRESS] = "decides about the address",
    };
    char address[ADDRESS_TEXT_SIZE], *text;

    if (trace->rule)
        text = xstrdup(grounds[trace->step]);
    else if (strcmp(step, "address") == 0)
        text = xasprintf("%s is %s", address_format(&check->address, address),
                         trace->builtin ? trace->builtin->name : "not blocked");
    else
        text = xasprintf("no rule owns it, so the default applies: %s",
                         fallback_name(ruleset_fallback(check->query.question.rules)));
    if (trace->other_reading)
        add_step(check, "path", NULL, "a server may read it as another path, which fares worse");
    add_step(check, step, trace->rule, text);
    free(text);
}

static struct api_request api_request_of(const struct check *check, unsigned apis)
{
    const struct request_facts *facts = &check->request;

    return (struct api_request){.host = host_slice(&check->destination.host),
                                .method = facts->method,
                                .path = facts->path,
                                .query = check->url_query,
                                .has_body = facts->has_body,
                                .opens_websocket = facts->has_upgrade,
                                .body = buffer_slice(&check->body),
                                .prefix_length =
                                    package_prefix_length(&check->query.question, apis)};
}

/* False if the request cannot be read. */
static bool read_actions(struct check *check, unsigned apis)
{
    struct api_request request = api_request_of(check, apis);
    struct api_plan plan = api_plan(apis, &request);
    struct buffer words = {0};
    struct diag diag;
    bool read = api_read(apis, &request, &check->actions, &diag) &&
                (!plan.limit || plan.has_enough || request.body.length <= plan.limit ||
                 diag_set(&diag, "it is larger than %zu bytes", plan.limit));

    if (!read) {
        check->verdict = (struct verdict){.reason = REASON_UNREADABLE_REQUEST};
        judge_explain_unreadable(&check->actions, &diag, &check->refusal);
        add_step(check, "api", NULL, "a rule reads the request; --body-file gives it a body");
        return false;
    }
    check->request.actions = &check->actions;
    api_actions_describe(&check->actions, &words);
    add_step(check, "actions", NULL, buffer_text(&words));
    buffer_free(&words);
    return true;
}

/* In the daemon's order: the connection, the request inside it, and the address. */
static void judge_target(struct check *check)
{
    struct question *question = &check->query.question;
    const struct address *address = NULL;

    for (const struct ruleset *level = question->rules; level; level = level->parent)
        policy_visit(level->policy, &check->destination.host, tell_match, check);
    question->request = check->cleartext ? &check->request : NULL;
    struct decision_trace trace = trace_verdict(&check->query);
    if (!question->request &&
        (trace.verdict.action == ACTION_ALLOW || trace.verdict.action == ACTION_ASK)) {
        question->request = &check->request;
        trace = trace_verdict(&check->query);
    }
    if (trace.verdict.action != ACTION_DENY && trace.verdict.apis) {
        if (!read_actions(check, trace.verdict.apis))
            return;
        trace = trace_verdict(&check->query);
    }
    tell_trace(check, "decision", &trace);
    check->verdict = trace.verdict;

    if (check->verdict.action != ACTION_DENY && check->address.family) {
        trace =
            trace_address_verdict(&check->query, &check->verdict, &check->address, &check->machine);
        tell_trace(check, "address", &trace);
        check->verdict = trace.verdict;
        address = check->verdict.action == ACTION_DENY ? &check->address : NULL;
    } else if (check->verdict.action != ACTION_DENY) {
        add_step(check, "address", NULL,
                 "is checked once the name is resolved; try one with --address IP");
    }
    if (check->verdict.reason != REASON_NONE)
        judge_explain(question, &check->verdict, address, &check->machine, &check->refusal);
}

static void note_condition(struct check *check, const struct package_rules *rules)
{
    int64_t min_age_ms = package_rules_min_age(rules);
    struct buffer *out = &check->condition;
    char age[DURATION_TEXT_SIZE];

    if (min_age_ms)
        buffer_printf(out, "the release is at least %s old", duration_format(min_age_ms, age));
    if (buffer_length(&rules->asked.listing))
        buffer_printf(out, "%sits index lists the file", min_age_ms ? " and " : "");
    if (buffer_length(out))
        add_step(check, "packages", NULL, "only its index can tell, and `check` fetches nothing");
}

static void heed_packages(struct check *check)
{
    struct package_rules rules;

    if (check->verdict.action == ACTION_DENY || !check->query.question.request)
        return;

    struct api_request request = api_request_of(check, 0);
    struct refusal refusal;
    bool covered = package_rules_find(&rules, &check->query.question);

    request.prefix_length = rules.prefix_length;
    if (covered && package_rules_apply(&rules, &request)) {
        if (!package_rules_read(&rules, &request, &refusal) ||
            !package_rules_check_lock(&rules, &refusal)) {
            check->verdict = (struct verdict){.reason = refusal.reason};
            check->refusal = refusal;
            add_step(check, "packages", NULL, refusal.message);
        } else if (rules.asked.resource == PACKAGE_FILE) {
            note_condition(check, &rules);
        }
    }
    package_rules_free(&rules);
}

static bool heed_secrets(struct check *check, const struct state *state, struct diag *diag)
{
    const struct destination *destination = &check->destination;
    uint64_t bound = 0;

    for (const struct ruleset *owner = check->query.question.rules; owner; owner = owner->parent) {
        struct secrets *secrets = secrets_file_load(state, owner->sandbox, diag);

        if (!secrets)
            return false;
        bound |= secrets_for(secrets, &destination->host, destination->port);
        secrets_free(secrets);
    }
    if (!bound || (check->verdict.action != ACTION_TCP && check->verdict.action != ACTION_BYPASS))
        return true;
    check->verdict = (struct verdict){.reason = REASON_PROTOCOL_NOT_ALLOWED};
    refusal_set(&check->refusal, REASON_PROTOCOL_NOT_ALLOWED,
                "%s cannot be tunnelled, because a secret is bound to it", destination->host.text);
    add_step(check, "secrets", NULL, check->refusal.message);
    return true;
}

static bool asks_model(const struct check *check)
{
    return slice_equals(check->request.method, SLICE("POST")) &&
           (api_is_model(check->actions.api) ||
            provider_apis_claiming(host_slice(&check->destination.host), check->request.method,
                                   check->request.path));
}

static void heed_scope(struct check *check, const struct ruleset *owner,
                       const struct limit_scope *scope, const struct tally *tally)
{
    const struct question *question = &check->query.question;

    for (enum limit_kind kind = 0; kind < LIMIT_RATE; kind++) {
        uint64_t used = limit_used_at(kind, scope, tally, question->now_ms);

        if (check->verdict.action == ACTION_DENY || used < scope->caps[kind] ||
            (limit_is_on_models(kind) && !asks_model(check)))
            continue;
        check->verdict = (struct verdict){.reason = REASON_BUDGET_EXHAUSTED};
        limit_explain(
            &(struct shortfall){scope, kind, owner->sandbox, owner != question->rules, used, 1},
            &check->refusal);
        add_step(check, "limits", NULL, check->refusal.message);
    }
}

static bool heed_limits(struct check *check, const struct state *state, struct diag *diag)
{
    const struct destination *destination = &check->destination;

    for (const struct ruleset *owner = check->query.question.rules; owner; owner = owner->parent) {
        const struct limit_set *set = policy_limits(owner->policy);
        struct usage_file *usage = set->count ? usage_file_load(state, owner->sandbox, diag) : NULL;

        if (set->count && !usage)
            return false;
        for (const struct limit_scope *at = set->scopes; usage && at < set->scopes + set->count;
             at++)
            if (limit_scope_covers(at, &destination->host, NULL, destination->port))
                heed_scope(check, owner, at, usage_file_find(usage, at->key));
        usage_file_unmap(usage);
    }
    return true;
}

static bool is_paused(const struct state *state, const struct sandbox_spec *spec)
{
    json_t *unsaved = change_unsaved(state, spec->name);
    bool paused = spec->paused || json_is_true(json_object_get(unsaved, "paused"));

    json_decref(unsaved);
    return paused;
}

static void heed_pause(struct check *check, const struct sandbox_spec *spec)
{
    check->verdict = (struct verdict){.reason = REASON_PAUSED};
    refusal_set(&check->refusal, REASON_PAUSED, "the sandbox %s is paused", spec->name);
    FIX_SET(&check->refusal.fix, NULL, "sandbox", "resume", spec->name);
    add_step(check, "sandbox", NULL, check->refusal.message);
}

static const char *mode_name(const struct check *check)
{
    switch (check->verdict.action) {
    case ACTION_DENY:
        return NULL;
    case ACTION_TCP:
        return "tcp";
    case ACTION_BYPASS:
        return "bypass";
    default:
        return check->cleartext ? "plain" : "intercept";
    }
}

static const char *verdict_name(const struct verdict *verdict)
{
    if (verdict->action == ACTION_DENY)
        return "block";
    if (verdict->action == ACTION_ASK)
        return "ask";
    return verdict->would_block ? "would_block" : "allow";
}

static const char *or_null(const char *text)
{
    return text[0] ? text : NULL;
}

static void print_for_people(const struct check *check, bool allowed, const char *fix)
{
    const struct verdict *verdict = &check->verdict;
    char authority[AUTHORITY_TEXT_SIZE];
    const char *start = colour(stdout, allowed                         ? COLOUR_GREEN
                                       : verdict->action == ACTION_ASK ? COLOUR_YELLOW
                                                                       : COLOUR_RED);
    json_t *step;
    size_t i;

    authority_format(&check->destination.host, check->destination.port, authority);
    printf("%s%s%s: ", start, verdict_name(verdict), colour(stdout, COLOUR_NONE));
    if (verdict->reason != REASON_NONE)
        printf("%s (%s)\n", check->refusal.message, reason_name(verdict->reason));
    else if (verdict->action == ACTION_ASK)
        printf("%s is held for approval\n", authority);
    else if (buffer_length(&check->condition))
        printf("%s is allowed only if %.*s\n", authority,
               SLICE_ARGS(buffer_slice(&check->condition)));
    else
        printf("%s is allowed (%s)\n", authority, mode_name(check));
    json_array_foreach (check->steps, i, step)
        printf("  %-9s %s\n", json_string_value(json_object_get(step, "step")),
               json_string_value(json_object_get(step, "text")));
    if (fix)
        printf("  %-9s %s\n", "fix", fix);
}

static int print_result(struct check *check, bool as_json)
{
    const struct verdict *verdict = &check->verdict;
    bool allowed = verdict->action != ACTION_DENY && verdict->action != ACTION_ASK;
    struct buffer command = {0};
    const char *fix =
        fix_format_command(&check->refusal.fix, &command) ? buffer_text(&command) : NULL;

    if (as_json)
        print_json(json_pack(
            "{ss sb ss* ss* ss* ss* ss ss si ss* ss* so* ss* so* sO}", "verdict",
            verdict_name(verdict), "allowed", allowed, "only_if",
            allowed ? or_null(buffer_text(&check->condition)) : NULL, "reason",
            or_null(reason_name(verdict->reason)), "rule", or_null(verdict->rule), "mode",
            mode_name(check), "sandbox", check->query.question.rules->sandbox, "host",
            check->destination.host.text, "port", check->destination.port, "message",
            or_null(check->refusal.message), "fix", fix, "fix_rule", fix_rule(&check->refusal.fix),
            "api", check->actions.api ? check->actions.api->name : NULL, "actions",
            check->actions.api ? api_actions_to_json(&check->actions) : NULL, "steps",
            check->steps));
    else
        print_for_people(check, allowed, fix);
    buffer_free(&command);
    return allowed ? EXIT_DONE : EXIT_REFUSED;
}

int run_check(struct invocation *invocation)
{
    const struct state *state = &invocation->state;
    struct sandbox_spec chain[SANDBOX_DEPTH_MAX];
    struct check check = {0};
    struct daemon_facts facts = {0};
    struct address *own = NULL;
    struct diag diag;
    size_t own_count;
    int status;

    if (!read_arguments(invocation, &check, &diag))
        return fail_with(EXIT_USAGE, &diag);
    size_t depth = sandbox_load_chain(state, invocation->sandbox, chain, &diag);
    struct ruleset *rules =
        depth ? policy_file_ruleset(state, invocation->sandbox, NULL, &diag) : NULL;
    if (!rules || !daemon_learn(state, &facts, &diag) ||
        !interfaces_addresses(&own, &own_count, &diag)) {
        status = fail_with(EXIT_REFUSED, &diag);
        goto done;
    }
    check.query.question = (struct question){rules, &check.destination, NULL, clock_wall_ms()};
    check.machine =
        (struct machine){own, own_count, facts.listeners, facts.listener_count, facts.synthetic};
    check.steps = must(json_array());
    judge_target(&check);
    heed_packages(&check);
    if (!heed_secrets(&check, state, &diag)) {
        status = fail_with(EXIT_REFUSED, &diag);
        goto done;
    }
    for (size_t i = 0; i < depth; i++)
        if (is_paused(state, &chain[i]))
            heed_pause(&check, &chain[i]);
    status = heed_limits(&check, state, &diag) ? print_result(&check, invocation->json)
                                               : fail_with(EXIT_REFUSED, &diag);
done:
    json_decref(check.steps);
    api_actions_free(&check.actions);
    buffer_free(&check.body);
    buffer_free(&check.condition);
    policy_file_ruleset_free(rules);
    free(facts.listeners);
    free(own);
    return status;
}

#include "ctl/rules/rule_warnings.h"

#include <stdio.h>
#include <stdlib.h>

#include "api/models/models.h"
#include "common/clock.h"
#include "common/table.h"
#include "ctl/cli/output.h"
#include "ctl/rules/public_suffix.h"
#include "rules/decision_trace.h"
#include "rules/limit.h"

/* A list may bring thousands of rules, and nobody reads as many warnings. */
enum { WARNINGS_MAX = 20, RESTRICTIONS_MAX = 20, REMAINING_MAX = 5 };

struct adviser {
    const struct ruleset *rules;
    int64_t now_ms;
    struct table added; /* ids */
    size_t warnings, restrictions;
    struct buffer remaining; /* the last list of wider permissions that was printed */
};

/* A rule as the command that adds it, and where it is from if that is an ancestor. */
struct label {
    char text[256];
};

static struct label label_of(const struct ruleset *rules, const struct rule *rule)
{
    const struct ruleset *level = ruleset_holding(rules, rule);
    struct buffer text = {0};
    struct label label;

    rule_describe(rule, &text);
    snprintf(label.text, sizeof(label.text), "`%.150s` (%s%s%.63s)", buffer_text(&text), rule->id,
             level == rules ? "" : ", in ", level == rules ? "" : level->sandbox);
    buffer_free(&text);
    return label;
}

static bool is_new(const struct adviser *adviser, const struct rule *rule)
{
    return ruleset_holding(adviser->rules, rule) == adviser->rules &&
           table_get(&adviser->added, slice_of(rule->id));
}

/* A host that the pattern matches and, most likely, no narrower one. */
static bool sample_host(const struct pattern *pattern, struct host *host)
{
    char name[PATTERN_MAX + 2];

    if (pattern_is_numeric(pattern)) {
        host_from_address(&pattern->range.base, host);
        return true;
    }
    snprintf(name, sizeof(name), "%.*s", SLICE_ARGS(pattern->host));
    if (name[0] == '*')
        name[0] = '_';
    return pattern->kind != PATTERN_REGEX && host_parse(slice_of(name), host, NULL);
}

static struct decision_trace judge_sample(const struct ruleset *rules, const struct host *host,
                                          uint16_t port, const struct request_facts *request)
{
    struct destination destination = {.host = *host, .port = port};

    return trace_verdict(
        &(struct policy_query){.question = {rules, &destination, request, clock_wall_ms()}});
}

/* The search for a rule that contradicts `inner` among those whose pattern holds its own. */
struct clash {
    const struct adviser *adviser;
    const struct rule *inner, *outer;
    struct host host; /* none if `inner` has a regular expression */
};

static void try_clash(const struct rule *outer, void *context)
{
    struct clash *clash = context;
    const struct adviser *adviser = clash->adviser;
    const struct rule *inner = clash->inner;
    const struct rule *tunnel = rule_is_tunnel(inner) ? inner : outer;
    const struct rule *inspector = tunnel == inner ? outer : inner;

    if (clash->outer || !rule_is_tunnel(tunnel) || !rule_inspects(inspector) ||
        !rule_in_force(outer, adviser->now_ms) ||
        !(is_new(adviser, inner) || is_new(adviser, outer)))
        return;
    uint16_t port = port_set_shared(&inner->pattern->ports, &outer->pattern->ports);
    if (!port || !pattern_contains_hosts(outer->pattern, inner->pattern))
        return;
    if (clash->host.length
            ? judge_sample(adviser->rules, &clash->host, port, NULL).step == STEP_INSPECTED
            : rule_is_filter(inspector) ||
                  pattern_rank(tunnel->pattern) >= pattern_rank(inspector->pattern))
        clash->outer = outer;
}

static bool check_clashes(const struct adviser *adviser, const struct rule *rule, struct diag *diag)
{
    struct clash clash = {.adviser = adviser, .inner = rule};

    if (!(rule_is_tunnel(rule) || rule_inspects(rule)) || !rule_in_force(rule, adviser->now_ms))
        return true;
    /* No host leads to just the regular expressions and `*`. */
    (void)sample_host(rule->pattern, &clash.host);
    for (const struct ruleset *level = adviser->rules; level; level = level->parent) {
        /* A rule with paths can clash only with a tunnel, which has none. */
        if (rule_is_tunnel(rule))
            policy_visit(level->policy, &clash.host, try_clash, &clash);
        else
            policy_visit_path(level->policy, &clash.host, SLICE(""), try_clash, &clash);
    }
    if (!clash.outer)
        return true;
    bool tunnels = rule_is_tunnel(rule);
    return diag_set(diag,
                    "%s passes traffic on undecrypted, but %s must see its requests. Nothing was "
                    "changed; remove or narrow one of the two",
                    label_of(adviser->rules, tunnels ? rule : clash.outer).text,
                    label_of(adviser->rules, tunnels ? clash.outer : rule).text);
}

static bool check_contradictions(const struct adviser *adviser, struct diag *diag)
{
    for (const struct ruleset *level = adviser->rules; level; level = level->parent) {
        size_t count;
        const struct rule *rules = policy_rules(level->policy, &count);
        for (size_t i = 0; i < count; i++)
            if (!check_clashes(adviser, &rules[i], diag))
                return false;
    }
    return true;
}

static void warn(struct adviser *adviser, const struct rule *rule, const char *what,
                 const struct rule *other)
{
    if (adviser->warnings++ < WARNINGS_MAX)
        warning("%s %s%s", label_of(adviser->rules, rule).text, what,
                other ? label_of(adviser->rules, other).text : "");
}

static void warn_of_breadth(struct adviser *adviser, const struct rule *rule)
{
    const struct pattern *pattern = rule->pattern;

    if (pattern->kind == PATTERN_EVERYTHING)
        warn(adviser, rule, "opens every host: * lets data go to anyone", NULL);
    else if (pattern->kind == PATTERN_RANGE && pattern->range.prefix == 0)
        warn(adviser, rule, "opens every public address, so data can go to anyone", NULL);
    else if (suffix_is_public(pattern))
        warn(adviser, rule, "covers a public suffix: anyone can get a name there and receive data",
             NULL);
}

/* True if the block refuses every request that the rule is for, given that it refuses one. */
static bool eclipses(const struct rule *block, const struct rule *rule)
{
    if (!pattern_contains_hosts(block->pattern, rule->pattern) ||
        !port_set_contains(&block->pattern->ports, &rule->pattern->ports))
        return false;
    if (!block->scope)
        return true;
    if (block->scope->paths.count || block->scope->api || !rule->scope)
        return false;
    for (size_t i = 0; i < rule->scope->methods.count; i++) {
        struct request_facts request = {.method = slice_of(rule->scope->methods.at[i])};
        if (!rule_fits(block, &request, SLICE("/")))
            return false;
    }
    return rule->scope->methods.count > 0;
}

static void warn_of_eclipse(struct adviser *adviser, const struct rule *rule)
{
    bool has_methods = rule->scope && rule->scope->methods.count;
    struct request_facts request = {.method =
                                        slice_of(has_methods ? rule->scope->methods.at[0] : "GET")};
    struct host host;

    if (!sample_host(rule->pattern, &host))
        return;
    struct decision_trace trace =
        judge_sample(adviser->rules, &host, rule->pattern->ports.low, &request);
    /* A more specific block takes some hosts, and this may be one; eclipses() tells. */
    if (trace.verdict.reason == REASON_BLOCKED && eclipses(trace.rule, rule))
        warn(adviser, rule, "can never match: it is overruled by ", trace.rule);
}

/* True if the expression asks for a character that no name has. */
static bool wants_url(struct slice regex)
{
    bool in_class = false;

    for (size_t i = 0; i < regex.length; i++) {
        char c = regex.data[i];
        if (c == '|')
            return false;
        in_class = c == '[' || (in_class && c != ']');
        if (!in_class && (c == '/' || c == '@' || c == ' '))
            return true;
    }
    return false;
}

static bool is_usual_method(const char *method)
{
    static const char *const usual[] = {
        "GET",  "HEAD", "POST", "PUT",      "PATCH",     "DELETE", "OPTIONS", "TRACE",  "QUERY",
        "COPY", "MOVE", "LOCK", "PROPFIND", "PROPPATCH", "MKCOL",  "UNLOCK",  "REPORT", "PURGE"};

    for (size_t i = 0; i < COUNT_OF(usual); i++)
        if (strcmp(usual[i], method) == 0)
            return true;
    return false;
}

static void warn_of_mistakes(struct adviser *adviser, const struct rule *rule)
{
    if (slice_equals(rule->pattern->host, SLICE(HOST_ALIAS)))
        warn(adviser, rule, "can never match: that name is judged as localhost; use that", NULL);
    if (rule->pattern->kind == PATTERN_REGEX && wants_url(rule->pattern->host))
        warn(adviser, rule, "can never match: an expression sees the name alone, not a URL", NULL);
    for (size_t i = 0; rule->scope && i < rule->scope->methods.count; i++)
        if (!is_usual_method(rule->scope->methods.at[i]))
            warn(adviser, rule, "names a method that requests seldom have, and may never match",
                 NULL);
}

/* True if `other` lets through more than the block or narrowed allow `rule` leaves of its hosts,
 * or of their neighbours. */
static bool is_wider(const struct rule *other, const struct rule *rule)
{
    bool around = pattern_contains_hosts(other->pattern, rule->pattern);
    bool within = pattern_contains_hosts(rule->pattern, other->pattern);

    if (other->action == RULE_GRANT || other->action >= RULE_ASK || (!around && !within))
        return false;
    if (rule->scope)
        return rule->action == RULE_BLOCK || !other->scope ||
               (rule_api(rule) && !rule_api(other) && !other->scope->paths.count);
    if (!within || !port_set_contains(&rule->pattern->ports, &other->pattern->ports))
        return true;
    return !around && !rule_is_filter(rule);
}

static void tell_what_remains(struct adviser *adviser, const struct rule *rule)
{
    enum fallback fallback = ruleset_fallback(adviser->rules);
    struct buffer list = {0};
    size_t found = 0, count;

    for (const struct ruleset *level = adviser->rules; level; level = level->parent) {
        const struct rule *rules = policy_rules(level->policy, &count);
        for (const struct rule *other = rules; other < rules + count; other++)
            if (is_wider(other, rule) && rule_in_force(other, adviser->now_ms) &&
                found++ < REMAINING_MAX)
                buffer_printf(&list, "\n%s", label_of(adviser->rules, other).text);
    }
    if (found > REMAINING_MAX)
        buffer_printf(&list, "\nand %zu more", found - REMAINING_MAX);
    if (fallback == FALLBACK_ALLOW || fallback == FALLBACK_AUDIT)
        buffer_printf(&list, "\n`policy %s`", fallback_name(fallback));
    if (buffer_length(&list) &&
        !slice_equals(buffer_slice(&list), buffer_slice(&adviser->remaining)))
        warning("beside %s, these wider permissions remain:%s", label_of(adviser->rules, rule).text,
                buffer_text(&list));
    buffer_free(&adviser->remaining);
    adviser->remaining = list;
}

static void warn_about(struct adviser *adviser, const struct rule *rule)
{
    warn_of_mistakes(adviser, rule);
    if (rule->action != RULE_BLOCK)
        warn_of_eclipse(adviser, rule);
    if (rule->action < RULE_ASK)
        warn_of_breadth(adviser, rule);
    if ((rule->action == RULE_BLOCK || (rule->action == RULE_ALLOW && rule->scope)) &&
        adviser->restrictions++ < RESTRICTIONS_MAX)
        tell_what_remains(adviser, rule);
}

static bool covers_a_provider(const struct pattern *pattern)
{
    struct host host;

    for (size_t i = 0; provider_host_at(i); i++)
        if (host_parse(slice_of(provider_host_at(i)), &host, NULL) &&
            pattern_match_host(pattern, &host) != MATCH_NO)
            return true;
    return false;
}

/* Until some host is allowed there is nothing to tell: the rules may come later, or in a child. */
static bool meters_nothing(const struct ruleset *rules, const struct pattern *hosts)
{
    bool allows = ruleset_fallback(rules) != FALLBACK_DENY;

    if (hosts && covers_a_provider(hosts))
        return false;
    for (const struct ruleset *level = rules; level; level = level->parent) {
        size_t count;
        const struct rule *list = policy_rules(level->policy, &count);

        for (const struct rule *rule = list; rule < list + count; rule++) {
            if (rule->action == RULE_BLOCK || !rule_in_force(rule, clock_wall_ms()))
                continue;
            if (api_is_model(rule_api(rule)) ? !hosts || pattern_overlaps(rule->pattern, hosts)
                                             : !hosts && covers_a_provider(rule->pattern))
                return false;
            allows = true;
        }
    }
    return allows || hosts;
}

void advice_check_metering(const struct ruleset *rules)
{
    const struct limit_set *set = policy_limits(rules->policy);

    for (const struct limit_scope *at = set->scopes; at < set->scopes + set->count; at++)
        if ((at->caps[LIMIT_COST] != LIMIT_NONE || at->caps[LIMIT_TOKENS] != LIMIT_NONE) &&
            meters_nothing(rules, at->host))
            warning("the limit on %s%s%s may count nothing: no rule names a host that is metered. "
                    "Any but a provider's own needs --api anthropic, openai or gemini on its rule",
                    at->caps[LIMIT_COST] != LIMIT_NONE ? "cost" : "tokens", at->host ? " for " : "",
                    at->host ? pattern_text(at->host) : "");
}

bool advice_give(const struct ruleset *rules, const json_t *added, struct diag *diag)
{
    struct adviser adviser = {.rules = rules, .now_ms = clock_wall_ms()};
    size_t count;
    const struct rule *own = policy_rules(rules->policy, &count);

    for (size_t i = 0; i < json_array_size(added); i++) {
        struct rule rule;
        if (!rule_parse(json_array_get(added, i), &rule, NULL, NULL))
            continue;
        char *id = xstrdup(rule.id);
        free(table_put(&adviser.added, slice_of(id), id));
        rule_clear(&rule);
    }
    bool ok = check_contradictions(&adviser, diag);
    for (size_t i = 0; ok && i < count; i++)
        if (is_new(&adviser, &own[i]) && rule_in_force(&own[i], adviser.now_ms))
            warn_about(&adviser, &own[i]);
    if (adviser.warnings > WARNINGS_MAX)
        warning("and %zu more warnings", adviser.warnings - WARNINGS_MAX);
    buffer_free(&adviser.remaining);
    table_free(&adviser.added, free);
    return ok;
}

static bool tunnels_some_of(const struct ruleset *rules, const struct rule *rule,
                            const struct pattern *pattern)
{
    if (!rule_is_tunnel(rule) || !rule_in_force(rule, clock_wall_ms()) ||
        !pattern_overlaps(rule->pattern, pattern))
        return false;
    struct host host;
    if (!sample_host(pattern_contains_hosts(rule->pattern, pattern) ? pattern : rule->pattern,
                     &host))
        return true;
    uint16_t port = port_set_shared(&rule->pattern->ports, &pattern->ports);
    enum action action = judge_sample(rules, &host, port, NULL).verdict.action;
    return action == ACTION_TCP || action == ACTION_BYPASS;
}

bool advice_check_secret(const struct ruleset *rules, const struct pattern *pattern,
                         struct diag *diag)
{
    for (const struct ruleset *level = rules; level; level = level->parent) {
        size_t count;
        const struct rule *list = policy_rules(level->policy, &count);
        for (size_t i = 0; i < count; i++)
            if (tunnels_some_of(rules, &list[i], pattern))
                return diag_set(diag,
                                "%s passes traffic on undecrypted, but a secret for %s can only "
                                "be put into decrypted requests; remove one of the two",
                                label_of(rules, &list[i]).text, pattern->text);
    }
    return true;
}

/* A compiled policy: the index of its rules, and the questions that it answers. */
#include "rules/policy_private.h"

#include <stdlib.h>

#include "rules/limit.h"
#include "rules/rule.h"

/* Ports that some rule opens for names. */
struct opening {
    struct port_set ports;
    int64_t until_ms;
};

static struct slice range_key(const struct cidr *range)
{
    _Static_assert(sizeof(*range) == 18, "a key must have no padding");
    return (struct slice){(const char *)range, sizeof(*range)};
}

static void index_rule(struct policy *policy, struct rule *rule)
{
    const struct pattern *pattern = rule->pattern;
    struct prefixes *prefixes =
        pattern->range.base.family == AF_INET ? &policy->ipv4 : &policy->ipv6;

    switch (pattern->kind) {
    case PATTERN_EVERYTHING:
        rule->next = policy->everything;
        policy->everything = rule;
        break;
    case PATTERN_REGEX:
        rule->next = policy->regexes;
        policy->regexes = rule;
        break;
    case PATTERN_WILDCARD:
        rule->next = table_put(&policy->wildcards, slice_skip(pattern->host, 1), rule);
        break;
    case PATTERN_NAME:
        rule->next = table_put(&policy->names, pattern->host, rule);
        break;
    default:
        rule->next = table_put(&policy->ranges, range_key(&pattern->range), rule);
        if (!memchr(prefixes->lengths, pattern->range.prefix, prefixes->count))
            prefixes->lengths[prefixes->count++] = pattern->range.prefix;
    }
}

static void note_opening(struct policy *policy, const struct rule *rule)
{
    const struct pattern *pattern = rule->pattern;
    int64_t until_ms = rule->expires_ms ? rule->expires_ms : INT64_MAX;

    if (rule->action == RULE_BLOCK || rule->action == RULE_GRANT || pattern_is_numeric(pattern))
        return;
    struct opening *opening = table_get(&policy->openings, pattern->suffix);
    if (!opening) {
        opening = xcalloc(1, sizeof(*opening));
        opening->ports = pattern->ports;
        table_put(&policy->openings, pattern->suffix, opening);
    }
    if (until_ms > opening->until_ms)
        opening->until_ms = until_ms;
}

static int compare_times(const void *a, const void *b)
{
    int64_t first = *(const int64_t *)a, second = *(const int64_t *)b;

    return (first > second) - (first < second);
}

void policy_index(struct policy *policy)
{
    size_t expiring = 0;

    /* Backwards, so that each list comes out in the order of the file. */
    for (size_t i = policy->rule_count; i-- > 0;) {
        index_rule(policy, &policy->rules[i]);
        note_opening(policy, &policy->rules[i]);
        expiring += policy->rules[i].expires_ms != 0;
    }
    if (!expiring)
        return;
    policy->expiries = xcalloc(expiring, sizeof(*policy->expiries));
    for (size_t i = 0; i < policy->rule_count; i++)
        if (policy->rules[i].expires_ms)
            policy->expiries[policy->expiry_count++] = policy->rules[i].expires_ms;
    qsort(policy->expiries, expiring, sizeof(*policy->expiries), compare_times);
}

void policy_free(struct policy *policy)
{
    if (!policy)
        return;
    table_free(&policy->names, NULL);
    table_free(&policy->wildcards, NULL);
    table_free(&policy->ranges, NULL);
    table_free(&policy->openings, free);
    for (size_t i = 0; i < policy->rule_count; i++)
        rule_clear(&policy->rules[i]);
    limit_set_free(policy->limits);
    free(policy->rules);
    free(policy->expiries);
    free(policy);
}

static void visit_list(const struct rule *rule, rule_visitor *visit, void *context)
{
    for (; rule; rule = rule->next)
        visit(rule, context);
}

void policy_visit_address(const struct policy *policy, const struct address *address,
                          rule_visitor *visit, void *context)
{
    const struct prefixes *prefixes = address->family == AF_INET ? &policy->ipv4 : &policy->ipv6;

    for (size_t i = 0; i < prefixes->count; i++) {
        struct cidr range = cidr_around(address, prefixes->lengths[i]);
        visit_list(table_get(&policy->ranges, range_key(&range)), visit, context);
    }
}

void policy_visit(const struct policy *policy, const struct host *host, rule_visitor *visit,
                  void *context)
{
    if (host_is_address(host)) {
        struct address address = address_unwrap(&host->address);
        policy_visit_address(policy, &address, visit, context);
    } else {
        struct slice name = host_slice(host);
        visit_list(table_get(&policy->names, name), visit, context);
        for (size_t i = 1; policy->wildcards.count && i < name.length; i++)
            if (name.data[i] == '.')
                visit_list(table_get(&policy->wildcards, slice_skip(name, i)), visit, context);
        visit_list(policy->regexes, visit, context);
    }
    visit_list(policy->everything, visit, context);
}

bool policy_opens_port(const struct policy *policy, uint16_t port, int64_t now_ms)
{
    const struct opening *opening;

    for (size_t cursor = 0; (opening = table_next(&policy->openings, &cursor));)
        if (now_ms < opening->until_ms && port_set_has(&opening->ports, port))
            return true;
    return false;
}

int64_t policy_next_expiry(const struct policy *policy, int64_t now_ms)
{
    size_t low = 0, high = policy->expiry_count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (policy->expiries[middle] <= now_ms)
            low = middle + 1;
        else
            high = middle;
    }
    return low < policy->expiry_count ? policy->expiries[low] : 0;
}

const struct rule *policy_rules(const struct policy *policy, size_t *count)
{
    *count = policy->rule_count;
    return policy->rules;
}

enum scan_mode policy_scan_mode(const struct policy *policy)
{
    return policy->scan;
}

const struct limit_set *policy_limits(const struct policy *policy)
{
    return policy->limits;
}

enum fallback ruleset_fallback(const struct ruleset *rules)
{
    while (rules && rules->policy->fallback == FALLBACK_INHERIT)
        rules = rules->parent;
    return rules ? rules->policy->fallback : FALLBACK_DENY;
}

bool ruleset_denies_at_connect(const struct ruleset *rules)
{
    while (rules && rules->policy->deny_at == DENY_AT_INHERIT)
        rules = rules->parent;
    return rules && rules->policy->deny_at == DENY_AT_CONNECT;
}

enum scan_mode ruleset_scan_mode(const struct ruleset *rules)
{
    enum scan_mode strictest = SCAN_OFF;

    for (; rules; rules = rules->parent)
        if (rules->policy->scan > strictest)
            strictest = rules->policy->scan;
    return strictest;
}

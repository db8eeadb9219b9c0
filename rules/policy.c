/* A compiled policy: the index of its rules, and the questions that it answers. */
#include "rules/policy_private.h"

#include <stdlib.h>

#include "rules/capture_setting.h"
#include "rules/limit.h"
#include "rules/path_index.h"
#include "rules/rule.h"

/* Ports that some rule opens for names. */
struct opening {
    struct port_set ports;
    int64_t until_ms;
};

struct indexed_list {
    const struct rule *first; /* its key */
    struct path_index *index;
};

/* One walk over the rules of a host. Without a path, it is over all of them. */
struct walk {
    const struct policy *policy;
    const struct slice *path;
    rule_visitor *visit;
    void *context;
};

static struct slice list_key(const struct rule *const *first)
{
    return (struct slice){(const char *)first, sizeof(void *)};
}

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

    policy->has_apis |= rule_api(rule) != NULL;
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

static void index_paths(struct policy *policy, const struct rule *first)
{
    struct path_index *index = path_index_new(first);

    if (!index)
        return;
    struct indexed_list *list = xmalloc(sizeof(*list));
    *list = (struct indexed_list){first, index};
    table_put(&policy->path_indexes, list_key(&list->first), list);
}

static void index_all_paths(struct policy *policy)
{
    const struct table *tables[] = {&policy->names, &policy->wildcards, &policy->ranges};
    const struct rule *first;

    for (size_t i = 0; i < COUNT_OF(tables); i++)
        for (size_t cursor = 0; (first = table_next(tables[i], &cursor));)
            index_paths(policy, first);
    index_paths(policy, policy->everything);
}

static void indexed_list_free(void *list)
{
    path_index_free(((struct indexed_list *)list)->index);
    free(list);
}

void policy_index(struct policy *policy)
{
    size_t expiring = 0;

    /* Backwards, so that each list comes out in the order of the file. */
    for (size_t i = policy->rule_count; i-- > 0;) {
        index_rule(policy, &policy->rules[i]);
        note_opening(policy, &policy->rules[i]);
        expiring += (policy->rules[i].expires_ms != 0) + (policy->rules[i].shadowed_until_ms != 0);
    }
    index_all_paths(policy);
    if (!expiring)
        return;
    policy->expiries = xcalloc(expiring, sizeof(*policy->expiries));
    for (size_t i = 0; i < policy->rule_count; i++) {
        if (policy->rules[i].expires_ms)
            policy->expiries[policy->expiry_count++] = policy->rules[i].expires_ms;
        if (policy->rules[i].shadowed_until_ms)
            policy->expiries[policy->expiry_count++] = policy->rules[i].shadowed_until_ms;
    }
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
    table_free(&policy->path_indexes, indexed_list_free);
    for (size_t i = 0; i < policy->rule_count; i++)
        rule_clear(&policy->rules[i]);
    scan_exceptions_free(&policy->scan_exceptions);
    capture_setting_free(policy->capture);
    limit_set_free(policy->limits);
    free(policy->rules);
    free(policy->expiries);
    free(policy);
}

static void walk_list(const struct walk *walk, const struct rule *rule)
{
    const struct table *indexes = &walk->policy->path_indexes;
    const struct indexed_list *list =
        rule && walk->path && indexes->count ? table_get(indexes, list_key(&rule)) : NULL;

    if (list)
        path_index_visit(list->index, *walk->path, walk->visit, walk->context);
    for (; !list && rule; rule = rule->next)
        walk->visit(rule, walk->context);
}

static void walk_address(const struct walk *walk, const struct address *address)
{
    const struct policy *policy = walk->policy;
    const struct prefixes *prefixes = address->family == AF_INET ? &policy->ipv4 : &policy->ipv6;

    for (size_t i = 0; i < prefixes->count; i++) {
        struct cidr range = cidr_around(address, prefixes->lengths[i]);
        walk_list(walk, table_get(&policy->ranges, range_key(&range)));
    }
}

static void walk_host(const struct walk *walk, const struct host *host)
{
    const struct policy *policy = walk->policy;

    if (host_is_address(host)) {
        struct address address = address_unwrap(&host->address);
        walk_address(walk, &address);
    } else {
        struct slice name = host_slice(host);
        walk_list(walk, table_get(&policy->names, name));
        for (size_t i = 1; policy->wildcards.count && i < name.length; i++)
            if (name.data[i] == '.')
                walk_list(walk, table_get(&policy->wildcards, slice_skip(name, i)));
        walk_list(walk, policy->regexes);
    }
    walk_list(walk, policy->everything);
}

void policy_visit_address(const struct policy *policy, const struct address *address,
                          rule_visitor *visit, void *context)
{
    walk_address(&(struct walk){policy, NULL, visit, context}, address);
}

void policy_visit(const struct policy *policy, const struct host *host, rule_visitor *visit,
                  void *context)
{
    walk_host(&(struct walk){policy, NULL, visit, context}, host);
}

void policy_visit_path(const struct policy *policy, const struct host *host, struct slice path,
                       rule_visitor *visit, void *context)
{
    walk_host(&(struct walk){policy, &path, visit, context}, host);
}

bool policy_has_apis(const struct policy *policy)
{
    return policy->has_apis;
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

enum fallback policy_fallback(const struct policy *policy)
{
    return policy->fallback;
}

const struct capture_setting *policy_capture(const struct policy *policy)
{
    return policy->capture;
}

const struct scan_exceptions *policy_scan_exceptions(const struct policy *policy)
{
    return &policy->scan_exceptions;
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

#include "rules/policy.h"

#include <stdlib.h>

#include "common/table.h"
#include "rules/limit.h"
#include "rules/rule.h"
#include "rules/source.h"

enum deny_at { DENY_AT_INHERIT, DENY_AT_REQUEST, DENY_AT_CONNECT };

/* The lengths of the ranges of one family, so that a lookup tries only those. */
struct prefixes {
    uint8_t lengths[129];
    uint8_t count;
};

/* Ports that some rule opens for names. */
struct opening {
    struct port_set ports;
    int64_t until_ms;
};

struct policy {
    enum fallback fallback;
    enum deny_at deny_at;
    enum scan_mode scan;
    struct limit_set *limits;
    struct rule *rules;
    size_t rule_count;

    /* Each of these leads to a list of rules. A wildcard's key starts with its dot. */
    struct table names, wildcards, ranges;
    const struct rule *regexes, *everything;
    struct prefixes ipv4, ipv6;

    struct table openings;
    int64_t *expiries; /* rising */
    size_t expiry_count;
};

/* Where a policy is at fault. */
struct fault {
    const char *key;
    size_t rule; /* counted from 1; 0 for none */
    const char *rule_key;
};

static const char *const fallback_names[] = {NULL, "deny", "allow", "ask", "audit"};
static const char *const scan_names[] = {"off", "log", "block"};

/* The index of `text` among `names`, or -1. */
static int choose(struct slice text, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (names[i] && slice_equals_nocase(slice_trim(text), slice_of(names[i])))
            return (int)i;
    return -1;
}

const char *fallback_name(enum fallback fallback)
{
    return fallback_names[fallback];
}

bool fallback_parse(struct slice text, enum fallback *fallback, struct diag *diag)
{
    int choice = choose(text, fallback_names, COUNT_OF(fallback_names));

    if (choice < 0)
        return diag_set(diag, "'%s' is not a default policy; write deny, allow, ask or audit",
                        source_excerpt(text).text);
    *fallback = (enum fallback)choice;
    return true;
}

const char *scan_mode_name(enum scan_mode mode)
{
    return scan_names[mode];
}

bool scan_mode_parse(struct slice text, enum scan_mode *mode)
{
    int choice = choose(text, scan_names, COUNT_OF(scan_names));

    if (choice >= 0)
        *mode = (enum scan_mode)choice;
    return choice >= 0;
}

static bool read_version(const json_t *value, struct diag *diag)
{
    if (json_number_value(value) > POLICY_VERSION)
        return diag_set(diag,
                        "version %g is newer than this program, which reads version %d; "
                        "upgrade egressd",
                        json_number_value(value), POLICY_VERSION);
    return json_number_value(value) == POLICY_VERSION ||
           diag_set(diag, "\"version\" must be the number %d", POLICY_VERSION);
}

static bool read_rules(const json_t *list, struct policy *policy, struct fault *fault,
                       struct diag *diag)
{
    size_t count = json_array_size(list), regexes = 0;

    if (!json_is_array(list))
        return diag_set(diag, "\"rules\" must be a list, in [ ]");
    if (count > POLICY_MAX_RULES)
        return diag_set(diag,
                        "%zu rules are more than the %d that a policy may have; join some "
                        "under wildcards or ranges",
                        count, POLICY_MAX_RULES);
    policy->rules = xcalloc(count, sizeof(*policy->rules));
    for (size_t i = 0; i < count; i++) {
        fault->rule = i + 1;
        if (!rule_parse(json_array_get(list, i), &policy->rules[i], &fault->rule_key, diag))
            return diag_prefix(diag, "rule %zu", i + 1);
        policy->rule_count++;
        if (policy->rules[i].pattern->kind == PATTERN_REGEX && ++regexes > POLICY_MAX_REGEXES)
            return diag_set(diag,
                            "a policy may have at most %d regular expressions; use names "
                            "and wildcards, which cost nothing",
                            POLICY_MAX_REGEXES);
    }
    fault->rule = 0;
    return true;
}

static bool read_setting(const char *key, const json_t *value, struct policy *policy,
                         struct diag *diag)
{
    static const char *const deny_ats[] = {NULL, "request", "connect"};

    struct slice text = slice_of(json_string_value(value));

    if (strcmp(key, "default") == 0)
        return fallback_parse(text, &policy->fallback, diag);
    if (strcmp(key, "deny_at") == 0) {
        int choice = choose(text, deny_ats, COUNT_OF(deny_ats));
        policy->deny_at = (enum deny_at)choice;
        return choice >= 0 || diag_set(diag, "\"deny_at\" must be \"request\" or \"connect\"");
    }
    if (strcmp(key, "scan") == 0)
        return scan_mode_parse(text, &policy->scan) ||
               diag_set(diag, "\"scan\" must be \"off\", \"log\" or \"block\"");
    if (strcmp(key, "version") == 0 || strcmp(key, "limits") == 0 || strcmp(key, "$schema") == 0)
        return true;
    return diag_set(diag,
                    "unknown key '%s'; a policy has version, default, rules, limits, scan "
                    "and deny_at",
                    source_excerpt(slice_of(key)).text);
}

static bool read_policy(const json_t *json, struct policy *policy, struct fault *fault,
                        struct diag *diag)
{
    /* A newer version explains whatever else is unknown, so it is looked at first. */
    json_t *value = json_object_get(json, fault->key = "version");
    if (value && !read_version(value, diag))
        return false;
    json_object_foreach ((json_t *)json, fault->key, value) {
        if (strcmp(fault->key, "rules") == 0 ? !read_rules(value, policy, fault, diag)
                                             : !read_setting(fault->key, value, policy, diag))
            return false;
    }
    policy->limits = limit_set_compile(json_object_get(json, fault->key = "limits"), diag);
    return policy->limits != NULL;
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

static void index_policy(struct policy *policy)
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

static struct policy *build(const json_t *json, struct fault *fault, struct diag *diag)
{
    struct policy *policy = xcalloc(1, sizeof(*policy));

    if (!read_policy(json, policy, fault, diag)) {
        policy_free(policy);
        return NULL;
    }
    index_policy(policy);
    return policy;
}

struct policy *policy_from_json(const json_t *json, struct diag *diag)
{
    if (json && !json_is_object(json)) {
        diag_set(diag, "a policy is a JSON object");
        return NULL;
    }
    return build(json, &(struct fault){0}, diag);
}

struct policy *policy_empty(void)
{
    return must(policy_from_json(NULL, NULL));
}

static struct slice find_fault(struct slice text, const struct fault *fault)
{
    if (!fault->rule)
        return source_find_key(text, fault->key);
    struct slice rule = source_find_element(source_find_value(text, "rules"), fault->rule - 1);
    return fault->rule_key ? source_find_key(rule, fault->rule_key) : rule;
}

struct policy *policy_compile(struct slice text, struct diag *diag)
{
    struct buffer decoded = {0};
    struct policy *policy = NULL;
    struct fault fault = {0};
    json_t *json = NULL;

    if (text.length > POLICY_MAX_BYTES)
        diag_set(diag, "a policy may be at most %d MiB", POLICY_MAX_BYTES >> 20);
    else if (source_decode(text, &decoded, &text, diag))
        json = source_parse_json(text, diag);
    if (json)
        policy = build(json, &fault, diag);
    if (json && !policy)
        source_blame(text, find_fault(text, &fault), diag);
    json_decref(json);
    buffer_free(&decoded);
    return policy;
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

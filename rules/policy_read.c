/* Reads a policy from its JSON, and names the place of a fault. */
#include "rules/policy_private.h"

#include "rules/capture_setting.h"
#include "rules/error_location.h"
#include "rules/limit.h"
#include "rules/rule.h"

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
    if (strcmp(key, "scan_except") == 0)
        return scan_exceptions_read(value, &policy->scan_exceptions, diag);
    if (strcmp(key, "capture") == 0)
        return capture_setting_read(value, &policy->capture, diag) || diag_prefix(diag, "capture");
    if (strcmp(key, "version") == 0 || strcmp(key, "limits") == 0 || strcmp(key, "$schema") == 0)
        return true;
    return diag_set(diag,
                    "unknown key '%s'; a policy has version, default, rules, limits, scan, "
                    "scan_except, capture and deny_at",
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

static struct policy *build(const json_t *json, struct fault *fault, struct diag *diag)
{
    struct policy *policy = xcalloc(1, sizeof(*policy));

    if (!read_policy(json, policy, fault, diag)) {
        policy_free(policy);
        return NULL;
    }
    policy_index(policy);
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
    else if (text_decode(text, &decoded, &text, diag))
        json = source_parse_json(text, diag);
    if (json)
        policy = build(json, &fault, diag);
    if (json && !policy)
        source_blame(text, find_fault(text, &fault), diag);
    json_decref(json);
    buffer_free(&decoded);
    return policy;
}

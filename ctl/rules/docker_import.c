#include "ctl/rules/docker_import.h"

#include "common/store/json_file.h"
#include "common/table.h"
#include "ctl/rules/policy_json.h"
#include "rules/error_location.h"
#include "rules/rule.h"

/* Blocks come last, so that one replaces an allow with the same pattern. */
static const struct docker_list {
    const char *name, *action, *key;
} lists[] = {
    {"allowedDomains", "allow", "host"}, {"allowedCIDRs", "allow", "cidr"},
    {"bypassDomains", "bypass", "host"}, {"bypassCIDRs", "bypass", "cidr"},
    {"blockedDomains", "block", "host"}, {"blockedCIDRs", "block", "cidr"},
};

struct translation {
    struct slice text;
    json_t *network;
    bool allows; /* by default */
    json_t *rules, *stricter;
};

bool docker_recognise(const json_t *json)
{
    return json_is_object(json_object_get(json, "network")) ||
           json_is_object(json_object_get(json, "policy"));
}

static bool check_keys(struct slice text, struct slice place, json_t *object, const char *known,
                       struct diag *diag)
{
    return !object || json_file_check_keys(object, known, diag) || source_blame(text, place, diag);
}

static bool read_frame(struct translation *translation, json_t *json, struct diag *diag)
{
    struct slice text = translation->text, place = source_find_value(text, "policy");
    json_t *policy = json_object_get(json, "policy");
    const char *name = "allow";
    enum fallback fallback;

    if (!check_keys(text, text, json, "policy, network", diag) ||
        !check_keys(text, place, policy, "default, logBlocked, logAllowed", diag) ||
        !check_keys(text, source_find_value(text, "network"), translation->network,
                    "allowedDomains, blockedDomains, bypassDomains, allowedCIDRs, blockedCIDRs, "
                    "bypassCIDRs",
                    diag))
        return false;
    if (!json_file_text(policy, "default", &name, NULL) ||
        !fallback_parse(slice_of(name), &fallback, NULL) ||
        (fallback != FALLBACK_ALLOW && fallback != FALLBACK_DENY)) {
        diag_set(diag, "\"default\" must be \"allow\" or \"deny\"");
        return source_blame(text, source_find_key(place, "default"), diag);
    }
    translation->allows = fallback == FALLBACK_ALLOW;
    return true;
}

static bool read_entry(struct translation *translation, const struct docker_list *list,
                       json_t *entry, struct diag *diag)
{
    json_t *json = must(json_pack("{ss sO}", "action", list->action, list->key, entry));
    struct rule rule;
    bool ok = rule_parse(json, &rule, NULL, diag);

    if (ok && rule.action == RULE_ALLOW && rule.pattern->kind == PATTERN_RANGE &&
        !translation->allows) {
        json_array_append_new(translation->stricter,
                              json_sprintf("%s is left out: in Docker it only lifts a block, but "
                                           "`allow-cidr` would open the whole range",
                                           rule.pattern->text));
    } else if (ok) {
        /* In Docker, a name without a port means every port. */
        bool six = rule.pattern->range.base.family == AF_INET6;
        if (rule.pattern->ports.only_ends)
            json_object_set_new(json, "host",
                                json_sprintf(six ? "[%s]:*" : "%s:*", rule.pattern->text));
        json_array_append(translation->rules, json);
    }
    rule_clear(&rule);
    json_decref(json);
    return ok;
}

static bool read_list(struct translation *translation, const struct docker_list *list,
                      struct diag *diag)
{
    json_t *entries = json_object_get(translation->network, list->name);
    size_t i = 0;

    if (!entries || json_is_null(entries))
        return true;
    if (!json_is_array(entries))
        diag_set(diag, "expected a list, in [ ]");
    while (i < json_array_size(entries) &&
           read_entry(translation, list, json_array_get(entries, i), diag))
        i++;
    if (json_is_array(entries) && i == json_array_size(entries))
        return true;

    struct slice place =
        source_find_value(source_find_value(translation->text, "network"), list->name);
    diag_prefix(diag, "%s", list->name);
    return source_blame(translation->text,
                        json_is_array(entries) ? source_find_element(place, i) : place, diag);
}

static bool has(const struct translation *translation, const char *list)
{
    return json_array_size(json_object_get(translation->network, list)) > 0;
}

static void report_overruled(const struct translation *translation)
{
    json_t *all = must(json_pack("{sO}", "rules", translation->rules));
    struct policy *policy = policy_from_json(all, NULL);
    struct table blocks = {0};
    size_t count = 0;
    const struct rule *rules = policy ? policy_rules(policy, &count) : NULL;

    for (size_t i = 0; i < count; i++)
        if (rules[i].action == RULE_BLOCK && !table_get(&blocks, rules[i].pattern->host))
            table_put(&blocks, rules[i].pattern->host, (void *)&rules[i]);
    for (size_t i = 0; i < count; i++) {
        const struct rule *block = table_get(&blocks, rules[i].pattern->host);
        while (block &&
               !(block->action == RULE_BLOCK && pattern_overlaps(block->pattern, rules[i].pattern)))
            block = block->next;
        if (block && rules[i].action != RULE_BLOCK)
            json_array_append_new(translation->stricter,
                                  json_sprintf("the block on %s wins over %s, where Docker lets a "
                                               "rule with a port win",
                                               block->pattern->text, rules[i].pattern->text));
    }
    table_free(&blocks, NULL);
    policy_free(policy);
    json_decref(all);
}

static void report_differences(const struct translation *translation)
{
    bool names = has(translation, "allowedDomains") || has(translation, "bypassDomains");
    json_t *stricter = translation->stricter;

    report_overruled(translation);
    if (names && has(translation, "blockedCIDRs"))
        json_array_append_new(stricter,
                              json_string("an allowed name is refused if it resolves into one of "
                                          "blockedCIDRs, where Docker lets it through"));
    if (has(translation, "bypassCIDRs"))
        json_array_append_new(
            stricter,
            json_string("bypassCIDRs apply only to connections made by address; a name that "
                        "resolves into one is decrypted, unless you add `bypass-host NAME`"));
    if (names || translation->allows)
        json_array_append_new(
            stricter,
            json_string("loopback, private, link-local and metadata addresses are blocked from the "
                        "start; open one with `allow-host NAME --private` or `allow-cidr`"));
}

json_t *docker_translate(struct slice text, json_t *json, json_t *stricter, struct diag *diag)
{
    struct translation translation = {.text = text,
                                      .network = json_object_get(json, "network"),
                                      .rules = must(json_array()),
                                      .stricter = stricter};
    json_t *policy = policy_json_new();
    bool ok = read_frame(&translation, json, diag);

    for (size_t i = 0; ok && i < COUNT_OF(lists); i++)
        ok = read_list(&translation, &lists[i], diag);
    if (ok && policy_json_add(policy, translation.rules, NULL, diag)) {
        json_object_set_new(policy, "default", json_string(translation.allows ? "allow" : "deny"));
        report_differences(&translation);
    } else {
        json_decref(policy);
        policy = NULL;
    }
    json_decref(translation.rules);
    return policy;
}

#include "ctl/rules/policy_json.h"

#include <errno.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/units.h"
#include "ctl/rules/repo_rules.h"
#include "rules/rule_api.h"

json_t *policy_json_new(void)
{
    return must(json_pack("{si s[]}", "version", POLICY_VERSION, "rules"));
}

static const char *text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

/* Times in their canonical spelling compare as text, and this comes after all of them. */
static const char *end_of(const json_t *rule)
{
    return text_at(rule, "expires") ? text_at(rule, "expires") : "never";
}

static json_t *without_remarks(json_t *rule)
{
    json_t *bare = must(json_copy(rule));

    json_object_del(bare, "note");
    json_object_del(bare, "source");
    json_object_del(bare, "shadowed_until");
    return bare;
}

static bool same_effect(json_t *a, json_t *b)
{
    json_t *first = without_remarks(a), *second = without_remarks(b);
    bool same = json_equal(first, second);

    json_decref(first);
    json_decref(second);
    return same;
}

static bool source_has(const char *source, struct slice word)
{
    for (struct slice rest = slice_of(source); rest.length;)
        if (slice_equals(slice_split(&rest, ' '), word))
            return true;
    return false;
}

/* The note stays. A rule that someone typed is theirs; one that only presets brought lists them
 * all, so that it lasts until the last is removed. */
static void inherit_remarks(json_t *rule, const json_t *old)
{
    const char *source = text_at(rule, "source"), *old_source = text_at(old, "source");

    if (!text_at(rule, "note") && text_at(old, "note"))
        json_object_set(rule, "note", json_object_get(old, "note"));
    if (!source || !old_source)
        json_object_del(rule, "source");
    else if (source_has(old_source, slice_of(source)))
        json_object_set(rule, "source", json_object_get(old, "source"));
    else
        json_object_set_new(rule, "source", json_sprintf("%s %s", old_source, source));
}

/* The list of the rules that have this one's identity. `groups` keeps the order of the file. */
static json_t *group_of(json_t *groups, const struct rule *rule)
{
    struct buffer identity = {0};

    rule_identity(rule, &identity);
    struct slice key = buffer_slice(&identity);
    json_t *group = json_object_getn(groups, key.data, key.length);
    if (!group)
        json_object_setn_new_nocheck(groups, key.data, key.length, group = must(json_array()));
    buffer_free(&identity);
    return group;
}

static bool same_member(const json_t *a, const json_t *b, const char *key)
{
    const json_t *first = json_object_get(a, key), *second = json_object_get(b, key);

    return first == second || json_equal(first, second);
}

/* To give the same permission again with --for is to end it then. A lasting restriction returns. */
static bool shadows(const json_t *rule, const json_t *old)
{
    const char *action = text_at(old, "action");
    bool restricts = strcmp(action, "block") == 0 || strcmp(action, "ask") == 0;
    bool sets_time = same_member(rule, old, "action") && same_member(rule, old, "private") &&
                     (!restricts || text_at(old, "expires"));

    return strcmp(end_of(rule), end_of(old)) < 0 && !sets_time;
}

/* Takes the reference to `rule`. */
static void merge_rule(json_t *group, json_t *rule, json_t *replaced)
{
    for (size_t i = json_array_size(group); i-- > 0;) {
        json_t *old = json_array_get(group, i);
        const char *until = text_at(old, "shadowed_until");
        bool stays = shadows(rule, old);

        if (stays && (!until || strcmp(until, end_of(rule)) < 0))
            json_object_set(old, "shadowed_until", json_object_get(rule, "expires"));
        if (same_effect(old, rule))
            inherit_remarks(rule, old);
        else
            json_array_append(replaced, old);
        if (stays)
            continue;
        json_object_del(old, "shadowed_until");
        json_array_remove(group, i);
    }
    json_array_append_new(group, rule);
}

/* A rule is shadowed only as long as another is there to do it. */
static void settle_shadow(const json_t *group, json_t *rule)
{
    const char *until = text_at(rule, "shadowed_until");
    json_t *last = NULL, *other;
    size_t i;

    if (!until)
        return;
    json_array_foreach (group, i, other)
        if (other != rule && strcmp(end_of(other), until) <= 0 &&
            (!last || strcmp(end_of(other), end_of(last)) > 0))
            last = other;
    if (last)
        json_object_set(rule, "shadowed_until", json_object_get(last, "expires"));
    else
        json_object_del(rule, "shadowed_until");
}

static json_t *join_groups(json_t *groups)
{
    json_t *rules = must(json_array()), *rule;
    size_t i;

    for (void *at = json_object_iter(groups); at; at = json_object_iter_next(groups, at)) {
        json_array_foreach (json_object_iter_value(at), i, rule) {
            settle_shadow(json_object_iter_value(at), rule);
            json_array_append(rules, rule);
        }
    }
    return rules;
}

/* A file edited by hand may hold one identity twice, and then both stay in force until a new rule
 * replaces them. */
bool policy_json_add(json_t *policy, const json_t *rules, json_t *replaced, struct diag *diag)
{
    json_t *groups = must(json_object()), *json;
    int64_t now_ms = clock_wall_ms();
    struct rule rule;
    bool ok = true;
    size_t i;

    json_array_foreach (json_object_get(policy, "rules"), i, json) {
        if (!(ok = rule_parse(json, &rule, NULL, diag)))
            break;
        if (!rule_has_expired(&rule, now_ms))
            json_array_append_new(group_of(groups, &rule), rule_to_json(&rule));
        rule_clear(&rule);
    }
    json_array_foreach (rules, i, json) {
        if (!(ok = ok && rule_parse(json, &rule, NULL, diag)))
            break;
        merge_rule(group_of(groups, &rule), rule_to_json(&rule), replaced);
        rule_clear(&rule);
    }
    if (ok)
        json_object_set_new(policy, "rules", join_groups(groups));
    json_decref(groups);
    return ok;
}

static void join_list(json_t *list, const json_t *earlier)
{
    for (size_t i = 0; list && i < json_array_size(earlier); i++) {
        json_t *word = json_array_get(earlier, i);
        size_t at = 0;

        while (at < json_array_size(list) && !json_equal(json_array_get(list, at), word))
            at++;
        if (at == json_array_size(list))
            json_array_append(list, word);
    }
}

void policy_json_join_lists(json_t *rules)
{
    json_t *groups = must(json_object()), *json;
    size_t i;

    json_array_foreach (rules, i, json) {
        struct rule rule;

        if (!json_object_get(json, "api") || !rule_parse(json, &rule, NULL, NULL))
            continue;
        json_t *group = group_of(groups, &rule), *earlier = json_array_get(group, 0);
        for (const struct api_option *at = rule_api(&rule)->options; at && at->key; at++)
            if (at->is_list && !at->repeats)
                join_list(json_object_get(json, at->key), json_object_get(earlier, at->key));
        json_array_clear(group);
        json_array_append(group, json);
        rule_clear(&rule);
    }
    json_decref(groups);
}

static bool same_hosts(const struct pattern *a, const struct pattern *b)
{
    return pattern_contains_hosts(a, b) && pattern_contains_hosts(b, a);
}

/* By pattern, or by id if that is NULL. `near` gets a rule that differs only in its ports. */
static size_t remove_matching(json_t *policy, const char *id, const struct pattern *pattern,
                              json_t *removed, struct buffer *near)
{
    json_t *kept = must(json_array()), *json;
    size_t count = 0, i;

    json_array_foreach (json_object_get(policy, "rules"), i, json) {
        struct rule rule;
        bool valid = rule_parse(json, &rule, NULL, NULL);
        bool similar = valid && pattern && same_hosts(pattern, rule.pattern);
        bool goes = pattern ? similar && slice_equals(pattern->suffix, rule.pattern->suffix)
                            : valid && slice_equals_nocase(slice_of(id), slice_of(rule.id));
        if (similar && !goes && !buffer_length(near))
            buffer_printf(near, "; there is one for %s", rule.pattern->text);
        if (goes)
            json_object_del(json, "shadowed_until");
        json_array_append(goes ? removed : kept, json);
        count += goes;
        rule_clear(&rule);
    }
    json_object_set_new(policy, "rules", kept);
    return count;
}

/* Returns whether some other source is left. */
static bool drop_source(json_t *rule, const char *gone)
{
    struct buffer others = {0};

    for (struct slice rest = slice_of(text_at(rule, "source")); rest.length;) {
        struct slice word = slice_split(&rest, ' ');
        if (!slice_equals(word, slice_of(gone)))
            buffer_printf(&others, "%s%.*s", buffer_length(&others) ? " " : "", SLICE_ARGS(word));
    }
    bool any = buffer_length(&others) > 0;
    json_object_set_new(rule, "source", json_string(buffer_text(&others)));
    buffer_free(&others);
    return any;
}

static bool remove_source(json_t *policy, const char *source, json_t *removed)
{
    json_t *kept = must(json_array()), *rule;
    bool found = false;
    size_t i;

    json_array_foreach (json_object_get(policy, "rules"), i, rule) {
        bool brought = source_has(text_at(rule, "source"), slice_of(source));
        bool goes = brought && !drop_source(rule, source);
        if (goes)
            json_object_del(rule, "shadowed_until");
        json_array_append(goes ? removed : kept, rule);
        found |= brought;
    }
    json_object_set_new(policy, "rules", kept);
    return found;
}

static bool remove_repository(json_t *policy, const char *name, json_t *removed)
{
    char *source = repo_rules_source(slice_of(name));
    bool found = source && remove_source(policy, source, removed);

    free(source);
    return found;
}

bool policy_json_remove(json_t *policy, const char *id_or_pattern, json_t *removed,
                        struct diag *diag)
{
    if (remove_matching(policy, id_or_pattern, NULL, removed, NULL) ||
        remove_repository(policy, id_or_pattern, removed))
        return true;
    struct pattern *pattern = pattern_parse(slice_of(id_or_pattern), PATTERN_ALL_PORTS, diag);
    if (!pattern) {
        errno = EINVAL;
        return false;
    }
    struct buffer near = {0};
    bool found = remove_matching(policy, NULL, pattern, removed, &near) > 0;
    if (!found)
        diag_set(diag,
                 "this sandbox has no rule of its own with the id or pattern %s%s; see "
                 "`egressctl rules`",
                 pattern->text, buffer_text(&near));
    buffer_free(&near);
    pattern_free(pattern);
    diag_code(diag, ERROR_NOT_FOUND);
    errno = ENOENT;
    return found;
}

bool source_has_preset(const char *source, const char *name)
{
    char *word = xasprintf("preset:%s", name);
    bool has = source_has(source, slice_of(word));

    free(word);
    return has;
}

bool policy_json_remove_preset(json_t *policy, const char *name, json_t *removed)
{
    char *source = xasprintf("preset:%s", name);
    bool found = remove_source(policy, source, removed);

    free(source);
    return found;
}

json_t *policy_json_grant(const struct host *host, uint16_t port,
                          const struct request_facts *request, int64_t expires_ms,
                          struct diag *diag)
{
    char authority[AUTHORITY_TEXT_SIZE], time[TIME_TEXT_SIZE];
    struct slice path = request->path.length ? request->path : SLICE("/");
    json_t *rule =
        json_pack("{ss ss s[s%s*] s[s%] ss* ss}", "action", "grant", "host",
                  authority_format(host, port, authority), "methods", request->method.data,
                  request->method.length, request_is_disguised(request) ? "POST" : NULL, "paths",
                  path.data, path.length, "expires",
                  expires_ms ? time_format(expires_ms, time) : NULL, "source", "approval");

    if (!rule)
        diag_set(diag, "the path is not UTF-8");
    for (size_t i = 0; rule && request->actions && i < request->actions->count; i++) {
        if (!rule_json_add_action(rule, request->actions->api, &request->actions->at[i])) {
            diag_set(diag, "not all of what it does can be told");
            json_decref(rule);
            rule = NULL;
        }
    }
    return rule;
}

static int append_dump(const char *text, size_t length, void *out)
{
    buffer_append(out, (struct slice){text, length});
    return 0;
}

static void append_json(struct buffer *out, const json_t *json)
{
    json_dump_callback(json, append_dump, out, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
}

void policy_json_format(const json_t *policy, struct buffer *out)
{
    static const char *const settings[] = {"$schema",     "default", "deny_at", "scan",
                                           "scan_except", "capture", "limits"};
    const json_t *rules = json_object_get(policy, "rules");

    buffer_printf(out, "{\n  \"version\": %d,\n", POLICY_VERSION);
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        const json_t *value = json_object_get(policy, settings[i]);
        if (!value)
            continue;
        buffer_printf(out, "  \"%s\": ", settings[i]);
        append_json(out, value);
        buffer_append(out, SLICE(",\n"));
    }
    buffer_append(out, SLICE("  \"rules\": ["));
    for (size_t i = 0; i < json_array_size(rules); i++) {
        buffer_append(out, i ? SLICE(",\n    ") : SLICE("\n    "));
        append_json(out, json_array_get(rules, i));
    }
    buffer_append(out, json_array_size(rules) ? SLICE("\n  ]\n}\n") : SLICE("]\n}\n"));
}

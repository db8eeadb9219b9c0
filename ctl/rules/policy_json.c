#include "ctl/rules/policy_json.h"

#include <errno.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/table.h"
#include "common/units.h"
#include "rules/rule.h"

json_t *policy_json_new(void)
{
    return must(json_pack("{si s[]}", "version", POLICY_VERSION, "rules"));
}

static const char *text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

/* Where the rule with some identity stands in the list. */
struct place {
    size_t index;
    char identity[];
};

struct merger {
    json_t *rules;
    struct table places;
    struct buffer identity; /* of the rule in hand */
};

static struct place *find_place(struct merger *merger, const struct rule *rule)
{
    buffer_clear(&merger->identity);
    rule_identity(rule, &merger->identity);
    return table_get(&merger->places, buffer_slice(&merger->identity));
}

static void append_rule(struct merger *merger, json_t *json)
{
    struct slice identity = buffer_slice(&merger->identity);
    struct place *place = xmalloc(sizeof(*place) + identity.length);

    place->index = json_array_size(merger->rules);
    memcpy(place->identity, identity.data, identity.length);
    table_put(&merger->places, (struct slice){place->identity, identity.length}, place);
    json_array_append(merger->rules, json);
}

static json_t *without_remarks(json_t *rule)
{
    json_t *bare = must(json_copy(rule));

    json_object_del(bare, "note");
    json_object_del(bare, "source");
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

static void merge_rule(struct merger *merger, const struct rule *rule, json_t *replaced)
{
    const struct place *place = find_place(merger, rule);
    json_t *json = rule_to_json(rule);

    if (place) {
        json_t *old = json_array_get(merger->rules, place->index);
        if (same_effect(old, json))
            inherit_remarks(json, old);
        else
            json_array_append(replaced, old);
        json_array_set(merger->rules, place->index, json);
    } else {
        append_rule(merger, json);
    }
    json_decref(json);
}

/* Expired rules go. A file edited by hand may hold one identity twice, and then both stay in
 * force until a new rule replaces them. */
static bool keep_rule(struct merger *merger, json_t *old, const struct table *incoming,
                      json_t *replaced, struct diag *diag)
{
    struct rule rule;

    if (!rule_parse(old, &rule, NULL, diag))
        return false;
    if (rule_in_force(&rule, clock_wall_ms())) {
        json_t *json = rule_to_json(&rule);
        if (!find_place(merger, &rule))
            append_rule(merger, json);
        else
            json_array_append(table_get(incoming, buffer_slice(&merger->identity)) ? replaced
                                                                                   : merger->rules,
                              json);
        json_decref(json);
    }
    rule_clear(&rule);
    return true;
}

static void merger_free(struct merger *merger)
{
    json_decref(merger->rules);
    table_free(&merger->places, free);
    buffer_free(&merger->identity);
}

bool policy_json_add(json_t *policy, const json_t *rules, json_t *replaced, struct diag *diag)
{
    const json_t *old = json_object_get(policy, "rules");
    struct merger merger = {.rules = must(json_array())}, incoming = {0};
    size_t count = json_array_size(rules);
    struct rule *parsed = xcalloc(count, sizeof(*parsed));
    bool ok = true;

    for (size_t i = 0; ok && i < count; i++) {
        ok = rule_parse(json_array_get(rules, i), &parsed[i], NULL, diag);
        if (ok && !find_place(&incoming, &parsed[i]))
            append_rule(&incoming, NULL);
    }
    for (size_t i = 0; ok && i < json_array_size(old); i++)
        ok = keep_rule(&merger, json_array_get(old, i), &incoming.places, replaced, diag);
    for (size_t i = 0; i < count; i++) {
        if (ok)
            merge_rule(&merger, &parsed[i], replaced);
        rule_clear(&parsed[i]);
    }
    if (ok)
        json_object_set(policy, "rules", merger.rules);
    merger_free(&merger);
    merger_free(&incoming);
    free(parsed);
    return ok;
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
        json_array_append(goes ? removed : kept, json);
        count += goes;
        rule_clear(&rule);
    }
    json_object_set_new(policy, "rules", kept);
    return count;
}

bool policy_json_remove(json_t *policy, const char *id_or_pattern, json_t *removed,
                        struct diag *diag)
{
    if (remove_matching(policy, id_or_pattern, NULL, removed, NULL))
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

/* Returns whether some other source is left. */
static bool drop_source(json_t *rule, const char *name)
{
    struct buffer others = {0};
    char *gone = xasprintf("preset:%s", name);

    for (struct slice rest = slice_of(text_at(rule, "source")); rest.length;) {
        struct slice word = slice_split(&rest, ' ');
        if (!slice_equals(word, slice_of(gone)))
            buffer_printf(&others, "%s%.*s", buffer_length(&others) ? " " : "", SLICE_ARGS(word));
    }
    bool any = buffer_length(&others) > 0;
    json_object_set_new(rule, "source", json_string(buffer_text(&others)));
    buffer_free(&others);
    free(gone);
    return any;
}

bool policy_json_remove_preset(json_t *policy, const char *name, json_t *removed)
{
    json_t *kept = must(json_array()), *rule;
    bool found = false;
    size_t i;

    json_array_foreach (json_object_get(policy, "rules"), i, rule) {
        bool brought = source_has_preset(text_at(rule, "source"), name);
        json_array_append(brought && !drop_source(rule, name) ? removed : kept, rule);
        found |= brought;
    }
    json_object_set_new(policy, "rules", kept);
    return found;
}

bool policy_json_grant(json_t *policy, const struct host *host, uint16_t port,
                       const struct request_facts *request, int64_t expires_ms, const char *note,
                       struct diag *diag)
{
    char authority[AUTHORITY_TEXT_SIZE], time[TIME_TEXT_SIZE];
    struct slice path = request->path.length ? request->path : SLICE("/");

    if (request->has_method_override)
        return diag_set(diag, "a request with a method override can only be approved once");
    json_t *rules = json_pack(
        "[{ss ss s[s%s*] s[s%] ss* ss* ss}]", "action", "grant", "host",
        authority_format(host, port, authority), "methods", request->method.data,
        request->method.length, request_is_disguised(request) ? "POST" : NULL, "paths", path.data,
        path.length, "expires", expires_ms ? time_format(expires_ms, time) : NULL, "note", note,
        "source", "approval");
    if (!rules)
        return diag_set(diag, "the path is not UTF-8, so the request can only be approved once");
    bool ok = policy_json_add(policy, rules, NULL, diag);
    json_decref(rules);
    return ok;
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
    static const char *const settings[] = {"$schema", "default", "deny_at", "scan", "limits"};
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

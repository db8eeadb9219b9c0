/* Reads a rule from the JSON of a policy. */
#include "rules/rule.h"

#include <stdlib.h>

#include "common/units.h"
#include "rules/error_location.h"
#include "rules/path_glob.h"
#include "rules/rule_api.h"

enum { ID_LENGTH = 8, GRANT_PATH_MAX = 8192 };

static const char *const action_names[] = {
    [RULE_GRANT] = "grant", [RULE_ALLOW] = "allow", [RULE_BYPASS] = "bypass",
    [RULE_TCP] = "tcp",     [RULE_ASK] = "ask",     [RULE_BLOCK] = "block",
};

const char *rule_action_name(enum rule_action action)
{
    return action_names[action];
}

void words_add(struct words *words, struct slice word)
{
    char *copy = slice_dup(word);
    size_t at = words->count;

    while (at > 0 && strcmp(words->at[at - 1], copy) > 0)
        at--;
    if (at > 0 && strcmp(words->at[at - 1], copy) == 0) {
        free(copy);
        return;
    }
    words->at = xreallocarray(words->at, words->count + 1, sizeof(*words->at));
    memmove(&words->at[at + 1], &words->at[at], (words->count++ - at) * sizeof(*words->at));
    words->at[at] = copy;
}

void words_free(struct words *words)
{
    for (size_t i = 0; i < words->count; i++)
        free(words->at[i]);
    free(words->at);
}

void rule_clear(struct rule *rule)
{
    if (rule->scope) {
        words_free(&rule->scope->methods);
        words_free(&rule->scope->paths);
        words_free(&rule->scope->globs);
        scope_free_api(rule->scope);
        free(rule->scope);
    }
    pattern_free(rule->pattern);
    free(rule->note);
    free(rule->source);
    *rule = (struct rule){0};
}

static bool read_text(const json_t *value, struct slice *text, struct diag *diag)
{
    *text = (struct slice){json_string_value(value), json_string_length(value)};
    return json_is_string(value) || diag_set(diag, "expected a string, in double quotes");
}

static bool read_action(const json_t *value, struct rule *rule, struct diag *diag)
{
    struct slice text;

    if (!read_text(value, &text, diag))
        return false;
    for (size_t i = 0; i < COUNT_OF(action_names); i++) {
        if (slice_equals_nocase(slice_trim(text), slice_of(action_names[i]))) {
            rule->action = (enum rule_action)i;
            return true;
        }
    }
    return diag_set(diag, "unknown action '%s'; write allow, block, ask, bypass or tcp",
                    source_excerpt(text).text);
}

static bool read_pattern(struct slice text, enum pattern_ports ports, struct rule *rule,
                         struct diag *diag)
{
    if (rule->pattern)
        return diag_set(diag, "a rule has either \"host\" or \"cidr\"; make it two rules");
    rule->pattern = pattern_parse(text, ports, diag);
    if (rule->pattern && rule->action == RULE_TCP && !rule->pattern->suffix.length)
        return diag_set(diag, "raw TCP to %s needs a port, as in git.example.com:22",
                        rule->pattern->text);
    return rule->pattern != NULL;
}

static bool read_host(const json_t *value, struct rule *rule, struct diag *diag)
{
    struct slice text;

    return read_text(value, &text, diag) &&
           read_pattern(text, rule->action == RULE_BLOCK ? PATTERN_ALL_PORTS : PATTERN_WEB_PORTS,
                        rule, diag);
}

static bool read_cidr(const json_t *value, struct rule *rule, struct diag *diag)
{
    struct slice text;

    if (!read_text(value, &text, diag) || !read_pattern(text, PATTERN_ALL_PORTS, rule, diag))
        return false;
    struct pattern *single = rule->pattern;
    if (!pattern_is_numeric(single))
        return diag_set(diag,
                        "%s is not an address or a range such as 192.0.2.0/24; a name "
                        "belongs in a host rule",
                        single->text);
    if (single->kind == PATTERN_RANGE)
        return true;

    /* Here a single address is the range of just that address, and so covers every port. */
    bool six = single->range.base.family == AF_INET6;
    char *range = xasprintf("%s%.*s/%u%s%.*s", six ? "[" : "", SLICE_ARGS(single->host),
                            single->range.prefix, six ? "]" : "", SLICE_ARGS(single->suffix));
    rule->pattern = pattern_parse(slice_of(range), PATTERN_ALL_PORTS, diag);
    pattern_free(single);
    free(range);
    return rule->pattern != NULL;
}

static bool add_method(struct slice text, struct rule *rule, struct diag *diag)
{
    char method[METHOD_MAX];

    text = slice_trim(text);
    bool valid = text.length > 0 && text.length <= METHOD_MAX;
    for (size_t i = 0; valid && i < text.length; i++) {
        char c = ascii_lower(text.data[i]);
        bool letter = c >= 'a' && c <= 'z';
        valid = letter || (i > 0 && (c == '-' || c == '_' || (c >= '0' && c <= '9')));
        method[i] = (char)(letter ? c - ('a' - 'A') : c);
    }
    if (!valid)
        return diag_set(diag, "'%s' is not a method such as GET or POST",
                        source_excerpt(text).text);
    words_add(&rule->scope->methods, (struct slice){method, text.length});
    return true;
}

static bool add_path(struct slice text, struct rule *rule, struct diag *diag)
{
    if (rule->action == RULE_GRANT) {
        if (!text.length || text.length > GRANT_PATH_MAX)
            return diag_set(diag, "a grant's path is 1 to %d bytes long", GRANT_PATH_MAX);
        words_add(&rule->scope->paths, text);
        return true;
    }
    struct buffer glob = {0};
    struct readings readings = {0};
    bool ok =
        glob_spell(text, &glob, diag) && readings_of_glob(&readings, buffer_slice(&glob), diag);
    if (ok)
        words_add(&rule->scope->paths, buffer_slice(&glob));
    for (size_t i = 0; ok && i < readings.count; i++)
        words_add(&rule->scope->globs, readings_at(&readings, i));
    readings_free(&readings);
    buffer_free(&glob);
    return ok;
}

static bool read_scope(const json_t *list, size_t limit,
                       bool (*add)(struct slice, struct rule *, struct diag *), struct rule *rule,
                       struct diag *diag)
{
    size_t count = json_array_size(list);

    if (rule_is_tunnel(rule))
        return diag_set(diag,
                        "a %s rule is not decrypted, so it cannot have methods or paths; "
                        "use an allow rule",
                        action_names[rule->action]);
    /* An empty list could mean all or none, and the wrong guess would open the host. */
    if (count == 0 || count > limit)
        return diag_set(diag, "expected a list of 1 to %zu strings, in [ ]", limit);
    if (!rule->scope)
        rule->scope = xcalloc(1, sizeof(*rule->scope));
    for (size_t i = 0; i < count; i++) {
        struct slice text;
        if (!read_text(json_array_get(list, i), &text, diag) || !add(text, rule, diag))
            return false;
    }
    return true;
}

static bool read_methods(const json_t *value, struct rule *rule, struct diag *diag)
{
    return read_scope(value, RULE_METHODS_MAX, add_method, rule, diag);
}

static bool read_paths(const json_t *value, struct rule *rule, struct diag *diag)
{
    return read_scope(value, RULE_PATHS_MAX, add_path, rule, diag);
}

static bool read_private(const json_t *value, struct rule *rule, struct diag *diag)
{
    if (!json_is_boolean(value))
        return diag_set(diag, "expected true or false");
    rule->allow_private = json_is_true(value);
    if (rule->allow_private && (rule->action == RULE_BLOCK || rule->action == RULE_GRANT))
        return diag_set(diag, "a %s rule opens no addresses, so it cannot be private",
                        action_names[rule->action]);
    return true;
}

static bool read_time(const json_t *value, int64_t *ms, struct diag *diag)
{
    struct slice text;

    if (!read_text(value, &text, diag) || !time_parse(text, ms, diag))
        return false;
    /* 0 stands for never, which is not what the start of 1970 means. */
    if (*ms <= 0)
        *ms = 1;
    return true;
}

static bool read_expires(const json_t *value, struct rule *rule, struct diag *diag)
{
    return read_time(value, &rule->expires_ms, diag);
}

static bool read_shadowed_until(const json_t *value, struct rule *rule, struct diag *diag)
{
    return read_time(value, &rule->shadowed_until_ms, diag);
}

static bool read_remark(const json_t *value, char **remark, struct diag *diag)
{
    struct slice text;

    if (!read_text(value, &text, diag))
        return false;
    if (text.length > RULE_NOTE_MAX)
        return diag_set(diag, "the text may be at most %d bytes long", RULE_NOTE_MAX);
    *remark = text.length ? slice_dup(text) : NULL;
    return true;
}

static bool read_note(const json_t *value, struct rule *rule, struct diag *diag)
{
    return read_remark(value, &rule->note, diag);
}

static bool read_source(const json_t *value, struct rule *rule, struct diag *diag)
{
    return read_remark(value, &rule->source, diag);
}

/* The action comes first, because the meaning of the others depends on it. */
static const struct member {
    const char *key;
    bool (*read)(const json_t *value, struct rule *rule, struct diag *diag);
} members[] = {
    {"action", read_action},   {"host", read_host},
    {"cidr", read_cidr},       {"methods", read_methods},
    {"paths", read_paths},     {"private", read_private},
    {"expires", read_expires}, {"note", read_note},
    {"source", read_source},   {"shadowed_until", read_shadowed_until},
    {"api", rule_read_api},    {"where", rule_read_where},
};

static const char *unknown_key(const json_t *json)
{
    const char *key;
    json_t *value;

    json_object_foreach ((json_t *)json, key, value) {
        size_t i = 0;
        while (i < COUNT_OF(members) && strcmp(members[i].key, key) != 0)
            i++;
        if (i == COUNT_OF(members) && !rule_api_with_option(json, key))
            return key;
    }
    return NULL;
}

static bool read_members(const json_t *json, struct rule *rule, const char **key, struct diag *diag)
{
    *key = unknown_key(json);
    if (*key)
        return diag_set(diag,
                        "unknown key '%s'; a rule has action, host or cidr, methods, "
                        "paths, api, where, private, expires, shadowed_until, note and source",
                        source_excerpt(slice_of(*key)).text);
    if (!json_object_get(json, "action"))
        return diag_set(diag, "a rule needs an action, as in {\"action\": \"allow\", \"host\": "
                              "\"example.com\"}");
    for (size_t i = 0; i < COUNT_OF(members); i++) {
        const json_t *value = json_object_get(json, members[i].key);
        if (value && !members[i].read(value, rule, diag)) {
            *key = members[i].key;
            return false;
        }
    }
    if (!rule->pattern)
        return diag_set(diag, "a rule needs a \"host\" or a \"cidr\"");
    if (rule->action == RULE_GRANT &&
        (!rule->scope || !rule->scope->methods.count || !rule->scope->paths.count))
        return diag_set(diag, "a grant needs \"methods\" and \"paths\"");
    return rule_read_api_options(json, rule, diag);
}

/* Logs keep ids, so this must not change: FNV-1a, stirred, in Crockford's base 32. */
static void name_rule(struct rule *rule)
{
    struct buffer identity = {0};
    uint64_t hash;

    buffer_append(&identity, slice_of(action_names[rule->action]));
    rule_identity(rule, &identity);
    hash = slice_hash(SLICE_HASH_START, buffer_slice(&identity));
    hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
    for (size_t i = 0; i < ID_LENGTH; i++, hash <<= 5)
        rule->id[i] = "0123456789abcdefghjkmnpqrstvwxyz"[hash >> 59];
    buffer_free(&identity);
}

bool rule_parse(const json_t *json, struct rule *rule, const char **key, struct diag *diag)
{
    const char *ignored;

    *rule = (struct rule){0};
    if (!read_members(json, rule, key ? key : &ignored, diag)) {
        rule_clear(rule);
        return false;
    }
    name_rule(rule);
    return true;
}

/* A rule written out: as JSON, as a command, and as the identity that its id is a digest of. */
#include "rules/rule.h"

#include <stdlib.h>

#include "common/text.h"
#include "common/units.h"
#include "rules/rule_api.h"

static void append_words(struct buffer *out, const struct words *words)
{
    for (size_t i = 0; i < words->count; i++)
        buffer_append(out, (struct slice){words->at[i], strlen(words->at[i]) + 1});
    buffer_append_byte(out, '\0');
}

void rule_identity(const struct rule *rule, struct buffer *out)
{
    const struct pattern *pattern = rule->pattern;

    /* A grant lives beside the ask rule that it answers. */
    buffer_append_byte(out, rule->action == RULE_GRANT ? 'g' : 'r');
    buffer_append(out, pattern->host);
    if (pattern->kind == PATTERN_ADDRESS)
        buffer_printf(out, "/%u", pattern->range.prefix);
    buffer_append_byte(out, '\0');
    buffer_append(out, pattern->suffix);
    if (rule->scope) {
        buffer_append_byte(out, '\0');
        append_words(out, &rule->scope->methods);
        append_words(out, &rule->scope->paths);
    }
    if (rule_api(rule)) {
        buffer_append(out, slice_of(rule->scope->api->name));
        for (size_t i = 0; i < API_FACTS_MAX; i++)
            append_words(out, &rule->scope->where[i]);
    }
}

void words_to_json(const struct words *words, json_t *json, const char *key)
{
    if (!words->count)
        return;
    json_t *list = must(json_array());
    for (size_t i = 0; i < words->count; i++)
        json_array_append_new(list, json_string(words->at[i]));
    json_object_set_new(json, key, list);
}

json_t *rule_to_json(const struct rule *rule)
{
    char time[TIME_TEXT_SIZE];
    json_t *json = must(json_pack("{ss ss}", "action", rule_action_name(rule->action),
                                  rule->pattern->kind == PATTERN_RANGE ? "cidr" : "host",
                                  rule->pattern->text));

    if (rule->scope) {
        words_to_json(&rule->scope->methods, json, "methods");
        words_to_json(&rule->scope->paths, json, "paths");
    }
    if (rule_api(rule))
        scope_api_to_json(rule->scope, json);
    if (rule->allow_private)
        json_object_set_new(json, "private", json_true());
    if (rule->expires_ms)
        json_object_set_new(json, "expires", json_string(time_format(rule->expires_ms, time)));
    if (rule->shadowed_until_ms)
        json_object_set_new(json, "shadowed_until",
                            json_string(time_format(rule->shadowed_until_ms, time)));
    if (rule->note)
        json_object_set_new(json, "note", json_string(rule->note));
    if (rule->source)
        json_object_set_new(json, "source", json_string(rule->source));
    return json;
}

static const char *rule_verb(const struct rule *rule)
{
    static const char *const verbs[][2] = {
        [RULE_GRANT] = {"grant", "grant"},
        [RULE_ALLOW] = {"allow-host", "allow-cidr"},
        [RULE_BYPASS] = {"bypass-host", "bypass-cidr"},
        [RULE_TCP] = {"allow-tcp", "allow-tcp"},
        [RULE_ASK] = {"ask-host", "ask-host"},
        [RULE_BLOCK] = {"block-host", "block-cidr"},
    };

    return verbs[rule->action][rule->pattern->kind == PATTERN_RANGE];
}

static void add_argument(json_t *arguments, const char *text)
{
    json_array_append_new(arguments, json_string_nocheck(text));
}

static void add_option(json_t *arguments, const char *flag, const char *value)
{
    add_argument(arguments, flag);
    add_argument(arguments, value);
}

json_t *rule_arguments(const struct rule *rule)
{
    const struct scope *scope = rule->scope;
    json_t *arguments = must(json_array());
    struct buffer methods = {0};

    add_option(arguments, rule_verb(rule), rule->pattern->text);
    for (size_t i = 0; scope && i < scope->methods.count; i++)
        buffer_printf(&methods, "%s%s", i ? "," : "", scope->methods.at[i]);
    if (buffer_length(&methods))
        add_option(arguments, "--method", buffer_text(&methods));
    for (size_t i = 0; scope && i < scope->paths.count; i++)
        add_option(arguments, "--path", scope->paths.at[i]);
    if (rule_api(rule))
        scope_api_arguments(scope, arguments);
    if (rule->allow_private)
        add_argument(arguments, "--private");
    buffer_free(&methods);
    return arguments;
}

void rule_describe(const struct rule *rule, struct buffer *out)
{
    json_t *arguments = rule_arguments(rule), *argument;
    size_t i;

    json_array_foreach (arguments, i, argument) {
        if (i)
            buffer_append_byte(out, ' ');
        text_shell_word(out, slice_of(json_string_value(argument)));
    }
    json_decref(arguments);
}

void rule_write_fix(const struct rule *added, const struct rule *removed, const char *sandbox,
                    int64_t now_ms, struct fix *fix)
{
    char duration[DURATION_TEXT_SIZE];

    if (!added) {
        FIX_SET(fix, sandbox, "remove", removed->id);
        return;
    }
    /* The command would read the lock file again, and the sandbox may have written it since. */
    if (rule_has_lock(added)) {
        fix_clear(fix);
        return;
    }
    json_t *arguments = rule_arguments(added);
    const char *verb = json_string_value(json_array_get(arguments, 0));
    char *flag = xasprintf("--%s", verb);
    int64_t left_ms = added->expires_ms - now_ms;

    if (removed)
        FIX_SET(fix, sandbox, "proxy", "--remove", removed->id, flag);
    else
        FIX_SET(fix, sandbox, verb);
    for (size_t i = 1; i < json_array_size(arguments); i++)
        FIX_ADD(fix, json_string_value(json_array_get(arguments, i)));
    if (added->expires_ms)
        FIX_ADD(fix, "--for", duration_format((left_ms + 999) / 1000 * 1000, duration));
    free(flag);
    json_decref(arguments);
}

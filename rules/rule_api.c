#include "rules/rule_api.h"

#include <stdlib.h>

#include "rules/error_location.h"

static void list_name(struct buffer *names, const char *name)
{
    buffer_printf(names, "%s%s", buffer_length(names) ? ", " : "", name);
}

bool rule_read_api(const json_t *value, struct rule *rule, struct diag *diag)
{
    struct slice name = slice_trim(slice_of(json_string_value(value)));
    const struct api *api = api_named(name);
    struct buffer known = {0};

    if (rule_is_tunnel(rule))
        return diag_set(diag,
                        "a %s rule is not decrypted, so it cannot read an API; use an allow rule",
                        rule_action_name(rule->action));
    if (!api) {
        for (size_t i = 0; api_at(i); i++)
            list_name(&known, api_at(i)->name);
        diag_set(diag, "unknown API '%s'; write one of %s", source_excerpt(name).text,
                 buffer_text(&known));
        buffer_free(&known);
        return false;
    }
    if (!rule->scope)
        rule->scope = xcalloc(1, sizeof(*rule->scope));
    rule->scope->api = api;
    return true;
}

static bool refuse_fact(const struct api *api, const char *name, struct diag *diag)
{
    struct buffer known = {0};

    for (size_t i = 0; i < API_FACTS_MAX && api->facts[i].name; i++)
        if (!api->facts[i].host)
            list_name(&known, api->facts[i].name);
    diag_set(diag, "unknown fact '%s'; those of %s are %s", source_excerpt(slice_of(name)).text,
             api->name, buffer_text(&known));
    buffer_free(&known);
    return false;
}

/* A filter whose condition can never hold would protect nothing. */
static bool check_glob(const struct api_fact *fact, struct slice glob, struct diag *diag)
{
    bool possible = !fact->values;

    for (struct slice rest = slice_of(fact->values); rest.length && !possible;)
        possible = fact_glob_match(glob, slice_split(&rest, ' '), false);
    if (!possible)
        return diag_set(diag, "%s is never '%s'; it is one of: %s", fact->name,
                        source_excerpt(glob).text, fact->values);
    return !memchr(glob.data, ',', glob.length) ||
           diag_set(diag, "the glob '%s' holds a comma; list each glob by itself",
                    source_excerpt(glob).text);
}

/* A grant has values exactly as they were sent, not globs. */
static bool add_glob(const json_t *value, size_t index, struct rule *rule, struct diag *diag)
{
    const struct api_fact *fact = &rule->scope->api->facts[index];
    struct slice glob = {json_string_value(value), json_string_length(value)};
    bool exact = rule->action == RULE_GRANT;
    struct buffer spelt = {0};

    glob = exact ? glob : slice_trim(glob);
    if (!glob.length)
        return diag_set(diag, "%s needs a glob that is not empty", fact->name);
    if (fact->spell && !exact) {
        fact->spell(glob, &spelt);
        glob = buffer_slice(&spelt);
    }
    json_t *text = json_stringn(glob.data, glob.length);
    bool ok = (text && api_fact_check(fact->name, glob, NULL)) ||
              diag_set(diag, "a glob is at most %d bytes of UTF-8, without control characters",
                       API_FACT_BYTES_MAX);
    if ((ok = ok && (exact || check_glob(fact, glob, diag))))
        words_add(&rule->scope->where[index], glob);
    json_decref(text);
    buffer_free(&spelt);
    return ok;
}

bool rule_read_where(const json_t *value, struct rule *rule, struct diag *diag)
{
    const struct api *api = rule_api(rule);
    const char *name;
    json_t *globs;

    if (!api)
        return diag_set(diag, "conditions need an API, as in --api git --where op=fetch");
    if (!json_is_object(value))
        return diag_set(diag, "expected facts with their globs, as in {\"op\": [\"fetch\"]}");
    json_object_foreach ((json_t *)value, name, globs) {
        int index = api_fact_index(api, slice_of(name));
        if (index < 0 || api->facts[index].only_explains)
            return refuse_fact(api, name, diag);
        const char *host = api->facts[index].host;
        if (host && !(rule->pattern && slice_equals(rule->pattern->host, slice_of(host))))
            return diag_set(diag, "only a rule for %s can have the fact %s", host, name);
        if (json_array_size(globs) == 0 || json_array_size(globs) > RULE_GLOBS_MAX)
            return diag_set(diag, "%s needs a list of 1 to %d strings, in [ ]", name,
                            RULE_GLOBS_MAX);
        for (size_t i = 0; i < json_array_size(globs); i++)
            if (!add_glob(json_array_get(globs, i), (size_t)index, rule, diag))
                return false;
    }
    return true;
}

const struct api *rule_api_with_option(const json_t *json, const char *key)
{
    const struct api *api =
        api_named(slice_trim(slice_of(json_string_value(json_object_get(json, "api")))));

    for (size_t i = 0; !api || !api_option_for_key(api, key); i++)
        if (!(api = api_at(i)))
            break;
    return api;
}

bool rule_read_api_options(const json_t *json, struct rule *rule, struct diag *diag)
{
    const struct api *api = rule_api(rule), *owner;
    const char *key;
    json_t *value;

    if (api)
        rule->scope->options = must(json_object());
    json_object_foreach ((json_t *)json, key, value) {
        if (!(owner = rule_api_with_option(json, key)))
            continue;
        if (owner != api || rule->action != RULE_ALLOW)
            return diag_set(diag, "--%s is only for an allow rule with an API such as --api %s",
                            api_option_for_key(owner, key)->flag, owner->name);
        json_object_set_new(rule->scope->options, key, json_deep_copy(value));
    }
    return !api || !api->compile ||
           (rule->scope->settings = api->compile(rule->scope->options, diag)) != NULL;
}

void scope_free_api(struct scope *scope)
{
    for (size_t i = 0; i < API_FACTS_MAX; i++)
        words_free(&scope->where[i]);
    json_decref(scope->options);
    if (scope->settings)
        scope->api->free_settings(scope->settings);
}

void scope_api_to_json(const struct scope *scope, json_t *rule)
{
    json_t *where = must(json_object());

    json_object_set_new(rule, "api", json_string(scope->api->name));
    for (size_t i = 0; i < API_FACTS_MAX; i++)
        words_to_json(&scope->where[i], where, scope->api->facts[i].name);
    if (json_object_size(where))
        json_object_set(rule, "where", where);
    json_decref(where);
    json_object_update_new(rule, json_deep_copy(scope->options));
}

static void add_argument(json_t *arguments, struct buffer *text)
{
    json_array_append_new(arguments, json_string_nocheck(buffer_text(text)));
    buffer_clear(text);
}

static void add_option_arguments(const struct api_option *option, const json_t *value,
                                 json_t *arguments)
{
    struct buffer text = {0};

    if (option->repeats && json_is_array(value)) {
        for (size_t i = 0; i < json_array_size(value); i++)
            add_option_arguments(option, json_array_get(value, i), arguments);
        return;
    }
    buffer_printf(&text, "--%s", option->flag);
    add_argument(arguments, &text);
    buffer_append(&text, slice_of(json_string_value(value)));
    for (size_t i = 0; i < json_array_size(value); i++) {
        buffer_append(&text, slice_of(i ? "," : ""));
        buffer_append(&text, slice_of(json_string_value(json_array_get(value, i))));
    }
    if (!json_is_true(value))
        add_argument(arguments, &text);
    buffer_free(&text);
}

void scope_api_arguments(const struct scope *scope, json_t *arguments)
{
    struct buffer text = {0};

    json_array_append_new(arguments, json_string("--api"));
    json_array_append_new(arguments, json_string(scope->api->name));
    for (size_t i = 0; i < API_FACTS_MAX; i++) {
        if (!scope->where[i].count)
            continue;
        json_array_append_new(arguments, json_string("--where"));
        buffer_append(&text, slice_of(scope->api->facts[i].name));
        for (size_t j = 0; j < scope->where[i].count; j++)
            buffer_printf(&text, "%c%s", j ? ',' : '=', scope->where[i].at[j]);
        add_argument(arguments, &text);
    }
    for (const struct api_option *option = scope->api->options; option && option->key; option++) {
        const json_t *value = json_object_get(scope->options, option->key);
        if (value && !json_is_false(value) && !option->is_derived)
            add_option_arguments(option, value, arguments);
    }
    buffer_free(&text);
}

bool rule_has_lock(const struct rule *rule)
{
    return rule_api(rule) && json_object_get(rule->scope->options, "locked");
}

bool fact_glob_match(struct slice glob, struct slice value, bool ignore_case)
{
    size_t in_glob = 0, after_star = 0, star_end = 0;

    for (size_t at = 0; at < value.length;) {
        char wanted = in_glob < glob.length ? glob.data[in_glob] : '\0', c = value.data[at];
        if (wanted == '*') {
            after_star = ++in_glob;
            star_end = at;
        } else if (wanted && (ignore_case ? ascii_lower(wanted) == ascii_lower(c) : wanted == c)) {
            in_glob++;
            at++;
        } else if (after_star) {
            in_glob = after_star;
            at = ++star_end;
        } else {
            return false;
        }
    }
    while (in_glob < glob.length && glob.data[in_glob] == '*')
        in_glob++;
    return in_glob == glob.length;
}

static bool condition_holds(const struct rule *rule, const struct words *globs, struct slice value)
{
    bool filter = rule_is_filter(rule);

    for (size_t i = 0; value.length && i < globs->count; i++)
        if (rule->action == RULE_GRANT ? slice_equals(slice_of(globs->at[i]), value)
                                       : fact_glob_match(slice_of(globs->at[i]), value, filter))
            return true;
    return filter && slice_equals(value, API_FACT_UNKNOWN);
}

bool rule_fits_action(const struct rule *rule, const struct api_action *action)
{
    for (size_t i = 0; i < API_FACTS_MAX; i++) {
        const struct words *globs = &rule->scope->where[i];
        struct slice value = action->facts[i];
        /* A grant answers for just the facts that a person saw. */
        bool counts = rule->action == RULE_GRANT   ? globs->count || value.length
                      : rule->action == RULE_ALLOW ? globs->count && value.length
                                                   : globs->count;
        if (counts && !condition_holds(rule, globs, value))
            return false;
    }
    return true;
}

static json_t *member_or_new(json_t *object, const char *key, json_t *(*make)(void))
{
    if (!json_object_get(object, key))
        json_object_set_new(object, key, make());
    return json_object_get(object, key);
}

bool rule_json_add_action(json_t *rule, const struct api *api, const struct api_action *action)
{
    bool exact =
        slice_equals(slice_of(json_string_value(json_object_get(rule, "action"))), SLICE("grant"));

    json_object_set_new(rule, "api", json_string(api->name));
    for (size_t i = 0; i < API_FACTS_MAX; i++) {
        struct slice value = action->facts[i];
        if (!value.length)
            continue;
        /* A star that the sandbox sent would become a wildcard. */
        if (slice_equals(value, API_FACT_UNKNOWN) ||
            (!exact &&
             (memchr(value.data, '*', value.length) || memchr(value.data, ',', value.length))))
            return false;
        json_t *where = member_or_new(rule, "where", json_object);
        json_t *globs = member_or_new(where, api->facts[i].name, json_array);
        json_t *glob = json_stringn(value.data, value.length);
        size_t at = 0;
        if (!glob)
            return false;
        while (at < json_array_size(globs) && !json_equal(json_array_get(globs, at), glob))
            at++;
        if (at == json_array_size(globs))
            json_array_append(globs, glob);
        json_decref(glob);
    }
    return true;
}

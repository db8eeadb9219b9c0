#include "api/action.h"

#include <stdlib.h>

#include "api/api.h"
#include "common/control/message.h"

/* The text of one action. */
struct api_text {
    struct api_text *next;
    char bytes[];
};

bool api_fact_check(const char *name, struct slice value, struct diag *diag)
{
    if (value.length > API_FACT_BYTES_MAX)
        return diag_set(diag, "its %s is longer than %d bytes", name, API_FACT_BYTES_MAX);
    for (size_t i = 0; i < value.length; i++)
        if ((uint8_t)value.data[i] < ' ' || value.data[i] == '\x7f')
            return diag_set(diag, "its %s holds a control character", name);
    return true;
}

static struct slice keep(char **room, struct slice text)
{
    struct slice kept = {*room, text.length};

    if (text.length)
        *room = mempcpy(*room, text.data, text.length);
    return kept;
}

bool api_actions_add(struct api_actions *actions, const struct api_action *action,
                     struct diag *diag)
{
    size_t size = action->reply_key.length;

    if (actions->count == API_ACTIONS_MAX)
        return diag_set(diag, "it has more than %d actions", API_ACTIONS_MAX);
    for (size_t i = 0; i < API_FACTS_MAX; i++) {
        if (!api_fact_check(actions->api->facts[i].name, action->facts[i], diag))
            return false;
        size += action->facts[i].length;
    }
    if (actions->count == actions->capacity) {
        actions->capacity = actions->capacity * 2 + 2;
        actions->at = xreallocarray(actions->at, actions->capacity, sizeof(*actions->at));
    }

    struct api_action *copy = &actions->at[actions->count++];
    struct api_text *text = xmalloc(sizeof(*text) + size);
    char *room = text->bytes;

    text->next = actions->text;
    actions->text = text;
    for (size_t i = 0; i < API_FACTS_MAX; i++)
        copy->facts[i] = keep(&room, action->facts[i]);
    copy->reply_key = keep(&room, action->reply_key);
    return true;
}

bool api_action_equals(const struct api_action *a, const struct api_action *b)
{
    for (size_t i = 0; i < API_FACTS_MAX; i++)
        if (!slice_equals(a->facts[i], b->facts[i]))
            return false;
    return true;
}

bool api_actions_add_new(struct api_actions *actions, const struct api_action *action,
                         struct diag *diag)
{
    for (size_t i = 0; i < actions->count; i++)
        if (api_action_equals(&actions->at[i], action))
            return true;
    return api_actions_add(actions, action, diag);
}

void api_actions_free(struct api_actions *actions)
{
    if (actions->details)
        actions->api->free_details(actions->details);
    for (struct api_text *text = actions->text, *next; text; text = next) {
        next = text->next;
        free(text);
    }
    free(actions->at);
    *actions = (struct api_actions){0};
}

void api_action_describe(const struct api *api, const struct api_action *action, struct buffer *out)
{
    size_t start = buffer_length(out);

    for (size_t i = 0; i < API_FACTS_MAX; i++) {
        struct slice after = slice_of(api->facts[i].phrase), before = slice_split(&after, '*');
        if (action->facts[i].length)
            buffer_printf(out, "%s%.*s%.*s%.*s", buffer_length(out) > start ? " " : "",
                          SLICE_ARGS(before), SLICE_ARGS(action->facts[i]), SLICE_ARGS(after));
    }
    if (buffer_length(out) == start)
        buffer_printf(out, "%s session traffic", api->title);
}

void api_actions_describe(const struct api_actions *actions, struct buffer *out)
{
    enum { NAMED = 3 };

    for (size_t i = 0; i < actions->count && i < NAMED; i++) {
        buffer_append(out, slice_of(i ? ", " : ""));
        api_action_describe(actions->api, &actions->at[i], out);
    }
    if (actions->count > NAMED)
        buffer_printf(out, " and %zu more", actions->count - NAMED);
}

size_t api_actions_pack(const struct api_actions *actions, size_t limit, struct buffer *out)
{
    size_t start = buffer_length(out);

    for (size_t i = 0; i < actions->count; i++) {
        size_t before = buffer_length(out);
        for (size_t j = 0; j < API_FACTS_MAX; j++) {
            if (!actions->at[i].facts[j].length)
                continue;
            if (buffer_length(out) > before)
                buffer_append_byte(out, '\t');
            buffer_append(out, slice_of(actions->api->facts[j].name));
            buffer_append_byte(out, '=');
            buffer_append(out, actions->at[i].facts[j]);
        }
        buffer_append_byte(out, '\n');
        if (buffer_length(out) - start > limit) {
            out->end = out->start + before;
            return actions->count - i;
        }
    }
    return 0;
}

static bool set_fact(const struct api *api, struct api_action *action, struct slice name,
                     struct slice value)
{
    int index = api_fact_index(api, name);

    if (index >= 0)
        action->facts[index] = value;
    return index >= 0;
}

bool api_actions_unpack(struct api_actions *actions, struct slice api, struct slice packed)
{
    bool ok = (actions->api = api_named(api)) != NULL;

    while (ok && packed.length) {
        struct api_action action = {0};
        for (struct slice line = slice_split(&packed, '\n'); ok && line.length;) {
            struct slice value = slice_split(&line, '\t'), name = slice_split(&value, '=');
            ok = set_fact(actions->api, &action, name, value);
        }
        ok = ok && api_actions_add(actions, &action, NULL);
    }
    return ok;
}

json_t *api_actions_to_json(const struct api_actions *actions)
{
    json_t *list = must(json_array());

    for (size_t i = 0; i < actions->count; i++) {
        json_t *facts = must(json_object());
        for (size_t j = 0; j < API_FACTS_MAX; j++) {
            char *value = slice_dup(actions->at[i].facts[j]);
            if (value[0])
                json_object_set_new(facts, actions->api->facts[j].name, message_string(value));
            free(value);
        }
        json_array_append_new(list, facts);
    }
    return list;
}

bool api_actions_from_json(struct api_actions *actions, struct slice api, const json_t *list)
{
    bool ok = (actions->api = api_named(api)) != NULL;

    for (size_t i = 0; ok && i < json_array_size(list); i++) {
        struct api_action action = {0};
        const char *name;
        json_t *value;
        json_object_foreach (json_array_get(list, i), name, value)
            ok = ok && set_fact(actions->api, &action, slice_of(name),
                                slice_of(json_string_value(value)));
        ok = ok && api_actions_add(actions, &action, NULL);
    }
    return ok;
}

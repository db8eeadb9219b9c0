#include "rules/error_location.h"

#include <stdio.h>

#include "common/store/json_file.h"
#include "common/text.h"

json_t *source_parse_json(struct slice text, struct diag *diag)
{
    if (!slice_trim(text).length) {
        diag_set(diag, "the file is empty; it should hold a JSON object");
        return NULL;
    }
    return json_file_parse(text, diag);
}

/* jansson keeps no positions, so the text is walked again when there is something to blame. */

static size_t string_length(struct slice json)
{
    size_t at = 1;

    while (at < json.length && json.data[at] != '"')
        at += json.data[at] == '\\' ? 2 : 1;
    return at + 1;
}

/* From one member or element to the next; empty after the last. */
static struct slice next_item(struct slice json)
{
    size_t depth = 0;

    while (json.length) {
        char c = json.data[0];
        json = slice_skip(json, c == '"' ? string_length(json) : 1);
        if (c == ',' && depth == 0)
            return slice_trim(json);
        if (c == '{' || c == '[')
            depth++;
        else if ((c == '}' || c == ']') && depth-- == 0)
            break;
    }
    return (struct slice){0};
}

static struct slice first_item(struct slice json)
{
    return slice_trim(slice_skip(slice_trim(json), 1));
}

struct slice source_find_key(struct slice json, const char *key)
{
    for (struct slice item = first_item(json); item.length; item = next_item(item)) {
        json_t *name =
            json_loadb(item.data, item.length, JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, NULL);
        bool found = json_is_string(name) && strcmp(json_string_value(name), key) == 0;
        json_decref(name);
        if (found)
            return item;
    }
    return json;
}

struct slice source_find_value(struct slice json, const char *key)
{
    struct slice member = source_find_key(json, key);

    if (member.data == json.data)
        return json;
    return first_item(slice_skip(member, string_length(member)));
}

struct slice source_find_element(struct slice json, size_t index)
{
    struct slice item = first_item(json);

    while (index-- && item.length)
        item = next_item(item);
    return item.length ? item : json;
}

bool source_blame(struct slice text, struct slice place, struct diag *diag)
{
    size_t line = 1, column = 1;

    for (const char *at = text.data; at < place.data; at++) {
        if (*at == '\n') {
            line++;
            column = 1;
        } else if ((*at & 0xc0) != 0x80) {
            column++;
        }
    }
    return diag_prefix(diag, "line %zu, column %zu", line, column);
}

struct excerpt source_excerpt(struct slice text)
{
    struct excerpt excerpt;
    struct buffer printable = {0};
    int room = (int)sizeof(excerpt.text) - (int)sizeof("...");

    text_printable(&printable, slice_take(text, sizeof(excerpt.text)));
    snprintf(excerpt.text, sizeof(excerpt.text), "%.*s%s", room, buffer_text(&printable),
             buffer_length(&printable) > (size_t)room ? "..." : "");
    buffer_free(&printable);
    return excerpt;
}

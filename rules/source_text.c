#include "rules/source_text.h"

#include <stdio.h>

#include "common/store/json_file.h"
#include "common/text.h"

enum encoding { UTF8, UTF16_LITTLE, UTF16_BIG };

/* Without a mark, the zero half of a first ASCII character gives UTF-16 away. */
static enum encoding encoding_of(struct slice bytes)
{
    if (bytes.length < 2)
        return UTF8;
    if (slice_starts_with(bytes, SLICE("\xff\xfe")) || (bytes.data[0] && !bytes.data[1]))
        return UTF16_LITTLE;
    if (slice_starts_with(bytes, SLICE("\xfe\xff")) || (!bytes.data[0] && bytes.data[1]))
        return UTF16_BIG;
    return UTF8;
}

static uint32_t unit_at(struct slice bytes, size_t at, enum encoding encoding)
{
    uint32_t first = (uint8_t)bytes.data[at], second = (uint8_t)bytes.data[at + 1];

    return encoding == UTF16_BIG ? first << 8 | second : second << 8 | first;
}

static void append_utf8(struct buffer *out, uint32_t point)
{
    static const uint8_t leads[] = {0x00, 0xc0, 0xe0, 0xf0};
    unsigned trailing = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);

    buffer_append_byte(out, (char)(leads[trailing] | point >> (6 * trailing)));
    while (trailing--)
        buffer_append_byte(out, (char)(0x80 | (point >> (6 * trailing) & 0x3f)));
}

static bool decode_utf16(struct slice bytes, enum encoding encoding, struct buffer *out)
{
    if (bytes.length % 2)
        return false;
    for (size_t at = 0; at < bytes.length; at += 2) {
        uint32_t point = unit_at(bytes, at, encoding);
        if ((point & 0xf800) == 0xd800) {
            at += 2;
            uint32_t low = at < bytes.length ? unit_at(bytes, at, encoding) : 0;
            if (point >= 0xdc00 || (low & 0xfc00) != 0xdc00)
                return false;
            point = 0x10000 + ((point & 0x3ff) << 10 | (low & 0x3ff));
        }
        append_utf8(out, point);
    }
    return true;
}

bool source_decode(struct slice bytes, struct buffer *storage, struct slice *text,
                   struct diag *diag)
{
    enum encoding encoding = encoding_of(bytes);

    *text = bytes;
    if (encoding != UTF8) {
        if (!decode_utf16(bytes, encoding, storage))
            return diag_set(diag, "the file starts as UTF-16 but is damaged; save it as UTF-8");
        *text = buffer_slice(storage);
    }
    if (slice_starts_with(*text, SLICE("\xef\xbb\xbf")))
        *text = slice_skip(*text, 3);

    const char *nul = text->length ? memchr(text->data, '\0', text->length) : NULL;
    if (!nul)
        return true;
    diag_set(diag, "a NUL byte, so this is not text; save it as UTF-8");
    return source_blame(*text, slice_skip(*text, (size_t)(nul - text->data)), diag);
}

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

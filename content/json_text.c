#include "content/json_text.h"

#include "common/text.h"

enum { REPLACEMENT_CHARACTER = 0xfffd };

enum json_token_type json_text_type(struct slice value)
{
    switch (value.length ? value.data[0] : '\0') {
    case '\0':
        return JSON_TOKEN_NONE;
    case '{':
        return JSON_TOKEN_OBJECT;
    case '[':
        return JSON_TOKEN_ARRAY;
    case '"':
        return JSON_TOKEN_STRING;
    case 't':
        return JSON_TOKEN_TRUE;
    case 'f':
        return JSON_TOKEN_FALSE;
    case 'n':
        return JSON_TOKEN_NULL;
    default:
        return JSON_TOKEN_NUMBER;
    }
}

static bool is_space(char c)
{
    return (uint8_t)c <= ' ';
}

static struct slice skip_spaces(struct slice text)
{
    size_t at = 0;

    while (at < text.length && is_space(text.data[at]))
        at++;
    return slice_skip(text, at);
}

/* Where the string that opens at `start` ends. A quote after an odd run of backslashes is text. */
static size_t string_end(struct slice text, size_t start)
{
    for (size_t at = start + 1; at < text.length;) {
        const char *quote = memchr(text.data + at, '"', text.length - at);
        size_t backslashes = 0;
        if (!quote)
            break;
        while (*(quote - 1 - backslashes) == '\\')
            backslashes++;
        at = (size_t)(quote - text.data) + 1;
        if (backslashes % 2 == 0)
            return at;
    }
    return text.length;
}

static size_t value_length(struct slice text)
{
    size_t depth = 0, at = 0;

    while (at < text.length) {
        char c = text.data[at];
        bool closes = c == '}' || c == ']';
        if (depth == 0 && (closes || c == ',' || is_space(c)))
            break;
        at = c == '"' ? string_end(text, at) : at + 1;
        depth = depth + (c == '{' || c == '[') - closes;
        if (depth == 0 && (closes || c == '"'))
            break;
    }
    return at;
}

/* Takes the value that follows `opener` or a comma. */
static bool take_item(struct slice *rest, char opener, struct slice *item)
{
    struct slice text = skip_spaces(*rest);

    if (!text.length || (text.data[0] != opener && text.data[0] != ','))
        return false;
    text = skip_spaces(slice_skip(text, 1));
    *item = slice_take(text, value_length(text));
    *rest = slice_skip(text, item->length);
    return item->length > 0;
}

bool json_text_next_member(struct slice *rest, struct slice *key, struct slice *value)
{
    return take_item(rest, '{', key) && take_item(rest, ':', value);
}

bool json_text_next_element(struct slice *rest, struct slice *value)
{
    return take_item(rest, '[', value);
}

struct slice json_text_member(struct slice object, const char *key)
{
    for (struct slice name, value; json_text_next_member(&object, &name, &value);)
        if (json_text_equals(name, slice_of(key)))
            return value;
    return (struct slice){0};
}

static struct slice unquoted(struct slice string)
{
    if (string.length < 2 || string.data[0] != '"')
        return SLICE("");
    return (struct slice){string.data + 1, string.length - 2};
}

const char *json_text_pick(struct slice object, const char *const *keys, size_t count,
                           struct slice *values)
{
    struct buffer folded = {0};
    const char *ambiguous = NULL;

    memset(values, 0, count * sizeof(*values));
    for (struct slice key, value; !ambiguous && json_text_next_member(&object, &key, &value);) {
        struct slice name = unquoted(key);
        if (json_plain_length(name) < name.length) {
            buffer_clear(&folded);
            json_text_fold(key, &folded);
            name = buffer_slice(&folded);
        }
        for (size_t i = 0; i < count; i++) {
            if (!slice_equals_nocase(name, slice_of(keys[i])))
                continue;
            if (values[i].length || !json_text_equals(key, slice_of(keys[i])))
                ambiguous = keys[i];
            values[i] = value;
        }
    }
    buffer_free(&folded);
    return ambiguous;
}

/* The code unit of the \u escape at the start of `text`, or -1. */
static int32_t code_unit(struct slice text)
{
    int32_t unit = 0;

    if (text.length < 6 || !slice_starts_with(text, SLICE("\\u")))
        return -1;
    for (size_t i = 2; i < 6; i++)
        unit = unit << 4 | (text_hex_digit(text.data[i]) & 15);
    return unit;
}

/* Takes the escape at the start of `text`, and returns its code point. */
static uint32_t take_escape(struct slice *text)
{
    int32_t unit = code_unit(*text);

    if (unit < 0) {
        uint8_t c = text->length > 1 ? (uint8_t)text->data[1] : '\\';
        *text = slice_skip(*text, 2);
        return c == 'n'   ? '\n'
               : c == 't' ? '\t'
               : c == 'r' ? '\r'
               : c == 'b' ? '\b'
               : c == 'f' ? '\f'
                          : c;
    }
    *text = slice_skip(*text, 6);
    if (unit < 0xd800 || unit > 0xdfff)
        return (uint32_t)unit;
    int32_t low = code_unit(*text);
    if (unit > 0xdbff || low < 0xdc00 || low > 0xdfff)
        return REPLACEMENT_CHARACTER;
    *text = slice_skip(*text, 6);
    return (uint32_t)(0x10000 + ((unit - 0xd800) << 10) + (low - 0xdc00));
}

/* Takes a run of text without escapes, or one escape, which it decodes into `room`. */
static struct slice take_run(struct slice *text, char room[4])
{
    static const uint8_t leads[] = {0, 0, 0xc0, 0xe0, 0xf0};
    const char *backslash = memchr(text->data, '\\', text->length);

    if (backslash != text->data) {
        struct slice run = backslash ? slice_take(*text, (size_t)(backslash - text->data)) : *text;
        *text = slice_skip(*text, run.length);
        return run;
    }
    uint32_t point = take_escape(text);
    size_t length = point < 0x80 ? 1 : point < 0x800 ? 2 : point < 0x10000 ? 3 : 4;
    for (size_t i = length - 1; i > 0; i--, point >>= 6)
        room[i] = (char)(0x80 | (point & 0x3f));
    room[0] = (char)(leads[length] | point);
    return (struct slice){room, length};
}

bool json_text_equals(struct slice string, struct slice text)
{
    char room[4];

    for (struct slice rest = unquoted(string); rest.length;) {
        struct slice run = take_run(&rest, room);
        if (!slice_starts_with(text, run))
            return false;
        text = slice_skip(text, run.length);
    }
    return text.length == 0 && json_text_type(string) == JSON_TOKEN_STRING;
}

void json_text_decode(struct slice string, struct buffer *out)
{
    char room[4];

    buffer_reserve(out, string.length);
    for (struct slice rest = unquoted(string); rest.length;)
        buffer_append(out, take_run(&rest, room));
}

struct slice json_text_string(struct slice string, struct buffer *scratch)
{
    struct slice text = unquoted(string);

    if (!memchr(text.data, '\\', text.length))
        return text;
    buffer_clear(scratch);
    json_text_decode(string, scratch);
    return buffer_slice(scratch);
}

/* Takes the first byte of `text`, or the first letter if it folds to an ASCII one. */
static char take_folded(struct slice *text)
{
    static const struct {
        const char *letter;
        char folded;
    } letters[] = {{"\u0130", 'i'}, {"\u0131", 'i'}, {"\u017f", 's'}, {"\u212a", 'k'}};
    char c = text->data[0];

    for (size_t i = 0; (uint8_t)c > 0x7f && i < COUNT_OF(letters); i++) {
        if (slice_starts_with(*text, slice_of(letters[i].letter))) {
            *text = slice_skip(*text, strlen(letters[i].letter));
            return letters[i].folded;
        }
    }
    *text = slice_skip(*text, 1);
    return ascii_lower(c);
}

void json_text_fold(struct slice string, struct buffer *out)
{
    char room[4];

    for (struct slice rest = unquoted(string); rest.length;)
        for (struct slice run = take_run(&rest, room); run.length;)
            buffer_append_byte(out, take_folded(&run));
}

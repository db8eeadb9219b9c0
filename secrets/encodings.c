#include "secrets/encodings.h"

#include "common/text.h"

enum {
    SHORTEST_ENCODED = 8, /* the encodings of less would turn up by chance */
    MIME_COLUMNS = 76,    /* where base64(1) breaks its lines */
    PEM_COLUMNS = 64,     /* and where OpenSSL does */
};

enum escape { ESCAPE_UNICODE_LOWER, ESCAPE_UNICODE_UPPER, ESCAPE_HTML_NAMED, ESCAPE_HTML_DECIMAL };

struct encoder {
    struct multi_search *set;
    unsigned owner;
    struct buffer text;
};

static void keep(struct encoder *encoder, struct slice text)
{
    multi_search_add(encoder->set, text, encoder->owner);
}

static void keep_text(struct encoder *encoder)
{
    keep(encoder, buffer_slice(&encoder->text));
    buffer_clear(&encoder->text);
}

static void keep_wrapped(struct encoder *encoder, struct slice digits, size_t columns)
{
    for (; digits.length > columns; digits = slice_skip(digits, columns))
        buffer_printf(&encoder->text, "%.*s\n", (int)columns, digits.data);
    buffer_append(&encoder->text, digits);
    keep_text(encoder);
}

/* Only the digits that the bytes before and after the value have no part in. */
static void spell_base64(struct encoder *encoder, struct slice value, size_t offset)
{
    struct buffer shifted = {0}, encoded = {0};

    buffer_printf(&shifted, "%*s%.*s", (int)offset, "", SLICE_ARGS(value));
    text_base64(&encoded, buffer_slice(&shifted));

    struct slice digits = slice_take(buffer_slice(&encoded), (offset + value.length) * 8 / 6);

    digits = slice_skip(digits, (offset * 8 + 5) / 6);
    keep(encoder, digits);
    if (offset == 0) {
        keep_wrapped(encoder, digits, MIME_COLUMNS);
        keep_wrapped(encoder, digits, PEM_COLUMNS);
    }
    for (size_t i = 0; i < digits.length; i++) {
        char digit = digits.data[i];

        if (digit == '+' || digit == '/') /* RFC 4648 section 5 */
            digit = digit == '+' ? '-' : '_';
        buffer_append_byte(&encoder->text, digit);
    }
    keep_text(encoder);
    buffer_free(&shifted);
    buffer_free(&encoded);
}

static bool is_alphanumeric(char c)
{
    return (c >= '0' && c <= '9') || (ascii_lower(c) >= 'a' && ascii_lower(c) <= 'z');
}

/* Writes each byte as `lead` and two hex digits, in both cases. Letters, digits and `spared` stay,
 * unless that is NULL. */
static void spell_hex(struct encoder *encoder, struct slice value, const char *lead,
                      const char *spared)
{
    for (int upper = 0; upper <= 1; upper++) {
        for (size_t i = 0; i < value.length; i++) {
            char c = value.data[i];

            if (spared && (is_alphanumeric(c) || strchr(spared, c)))
                buffer_append_byte(&encoder->text, c);
            else
                buffer_printf(&encoder->text, upper ? "%s%02X" : "%s%02x", lead, (uint8_t)c);
        }
        keep_text(encoder);
    }
}

static void spell_json(struct encoder *encoder, struct slice value, const char *escaped)
{
    for (size_t i = 0; i < value.length; i++) {
        if (strchr(escaped, value.data[i]))
            buffer_append_byte(&encoder->text, '\\');
        buffer_append_byte(&encoder->text, value.data[i]);
    }
    keep_text(encoder);
}

/* As .NET and Go write JSON, and as templates write HTML. */
static void spell_escaped(struct encoder *encoder, struct slice value, const char *escaped,
                          enum escape escape)
{
    for (size_t i = 0; i < value.length; i++) {
        unsigned byte = (uint8_t)value.data[i];

        if (!strchr(escaped, value.data[i]))
            buffer_append_byte(&encoder->text, value.data[i]);
        else if (escape == ESCAPE_HTML_NAMED && strchr("<>&", value.data[i]))
            buffer_printf(&encoder->text, "&%s;", byte == '<' ? "lt" : byte == '>' ? "gt" : "amp");
        else if (escape == ESCAPE_UNICODE_LOWER || escape == ESCAPE_UNICODE_UPPER)
            buffer_printf(&encoder->text, escape == ESCAPE_UNICODE_LOWER ? "\\u%04x" : "\\u%04X",
                          byte);
        else
            buffer_printf(&encoder->text, escape == ESCAPE_HTML_NAMED ? "&#x%X;" : "&#%u;", byte);
    }
    keep_text(encoder);
}

/* Host names, and field names in HTTP/2, are put in lower case. */
static void spell_lower(struct encoder *encoder, struct slice value)
{
    for (size_t i = 0; i < value.length; i++)
        buffer_append_byte(&encoder->text, ascii_lower(value.data[i]));
    keep_text(encoder);
}

/* Without a zero at either end, so that it is found in both orders of bytes. */
static void spell_utf16(struct encoder *encoder, struct slice value)
{
    for (size_t i = 0; i < value.length; i++) {
        if (i > 0)
            buffer_append_byte(&encoder->text, '\0');
        buffer_append_byte(&encoder->text, value.data[i]);
    }
    keep_text(encoder);
}

void encodings_add(struct multi_search *set, struct slice value, unsigned owner)
{
    static const char *const spared[] = {NULL, "", "-._~", "-._~/", "-._~!*'()"};
    static const char *const escaped[] = {"<>&", "<>&'+", "<>&'=", "<>&'/="};
    struct encoder encoder = {.set = set, .owner = owner};

    keep(&encoder, value);
    spell_json(&encoder, value, "\"\\");
    spell_json(&encoder, value, "\"\\/");
    for (size_t i = 0; i < COUNT_OF(spared); i++)
        spell_hex(&encoder, value, "%", spared[i]);
    for (size_t i = 0; i < COUNT_OF(escaped); i++)
        for (enum escape escape = ESCAPE_UNICODE_LOWER; escape <= ESCAPE_HTML_DECIMAL; escape++)
            spell_escaped(&encoder, value, escaped[i], escape);
    if (value.length >= SHORTEST_ENCODED) {
        spell_lower(&encoder, value);
        spell_utf16(&encoder, value);
        spell_hex(&encoder, value, "", NULL);
        for (size_t offset = 0; offset < 3; offset++)
            spell_base64(&encoder, value, offset);
    }
    buffer_free(&encoder.text);
}

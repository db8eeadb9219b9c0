#include "common/text.h"

#include <sys/random.h>

#include <openssl/evp.h>

static const char hex_digits[] = "0123456789abcdef";

enum { REPLACEMENT_CHARACTER = 0xfffd };

static bool is_printable(char c)
{
    return c >= ' ' && c <= '~';
}

/* Consumes one character, or one byte of an invalid sequence (RFC 3629, section 4). */
static uint32_t next_character(struct slice *bytes)
{
    static const uint32_t smallest[] = {0, 0x80, 0x800, 0x10000};
    unsigned char lead = (unsigned char)bytes->data[0];
    size_t following = lead >= 0xf0 ? 3 : lead >= 0xe0 ? 2 : 1;
    uint32_t code = lead & (0x3fU >> following);

    *bytes = slice_skip(*bytes, 1);
    if (lead < 0x80)
        return lead;
    if (lead < 0xc0 || lead > 0xf4 || bytes->length < following)
        return REPLACEMENT_CHARACTER;
    for (size_t i = 0; i < following; i++) {
        if ((bytes->data[i] & 0xc0) != 0x80)
            return REPLACEMENT_CHARACTER;
        code = code << 6 | (bytes->data[i] & 0x3f);
    }
    if (code < smallest[following] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
        return REPLACEMENT_CHARACTER;
    *bytes = slice_skip(*bytes, following);
    return code;
}

static void escape_character(struct buffer *out, uint32_t code)
{
    if (code == '"' || code == '\\')
        buffer_printf(out, "\\%c", (char)code);
    else if (code > 0xffff)
        buffer_printf(out, "\\u%04x\\u%04x", 0xd7c0 + (code >> 10), 0xdc00 + (code & 0x3ff));
    else
        buffer_printf(out, "\\u%04x", code);
}

void text_json(struct buffer *out, struct slice bytes)
{
    buffer_append_byte(out, '"');
    while (bytes.length) {
        size_t plain = 0;

        while (plain < bytes.length && is_printable(bytes.data[plain]) &&
               bytes.data[plain] != '"' && bytes.data[plain] != '\\')
            plain++;
        buffer_append(out, slice_take(bytes, plain));
        bytes = slice_skip(bytes, plain);
        if (bytes.length)
            escape_character(out, next_character(&bytes));
    }
    buffer_append_byte(out, '"');
}

void text_printable(struct buffer *out, struct slice bytes)
{
    for (size_t i = 0; i < bytes.length; i++) {
        if (is_printable(bytes.data[i])) {
            buffer_append_byte(out, bytes.data[i]);
        } else {
            buffer_append(out, SLICE("\\x"));
            text_hex(out, (struct slice){bytes.data + i, 1});
        }
    }
}

char *text_printable_copy(struct slice bytes)
{
    struct buffer shown = {0};

    text_printable(&shown, bytes);

    char *copy = xstrdup(buffer_text(&shown));

    buffer_free(&shown);
    return copy;
}

static bool is_safe_in_shell(char c)
{
    c = ascii_lower(c);
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || (c && strchr("@%+:,./_-", c));
}

void text_shell_word(struct buffer *out, struct slice bytes)
{
    bool safe = bytes.length > 0;

    for (size_t i = 0; safe && i < bytes.length; i++)
        safe = is_safe_in_shell(bytes.data[i]);
    if (safe) {
        buffer_append(out, bytes);
        return;
    }
    buffer_append_byte(out, '\'');
    for (size_t i = 0; i < bytes.length; i++) {
        /* A backslash goes outside the quotes too, where fish reads it as sh does. */
        if (bytes.data[i] == '\'' || bytes.data[i] == '\\')
            buffer_printf(out, "'\\%c'", bytes.data[i]);
        else
            buffer_append_byte(out, bytes.data[i]);
    }
    buffer_append_byte(out, '\'');
}

void text_hex(struct buffer *out, struct slice bytes)
{
    char *digits = buffer_reserve(out, bytes.length * 2);

    for (size_t i = 0; i < bytes.length; i++) {
        *digits++ = hex_digits[(unsigned char)bytes.data[i] >> 4];
        *digits++ = hex_digits[bytes.data[i] & 0xf];
    }
    buffer_commit(out, bytes.length * 2);
}

void text_base64(struct buffer *out, struct slice bytes)
{
    unsigned char *text = (unsigned char *)buffer_reserve(out, (bytes.length + 2) / 3 * 4 + 1);

    buffer_commit(
        out, (size_t)EVP_EncodeBlock(text, (const unsigned char *)bytes.data, (int)bytes.length));
}

bool text_token(struct buffer *out)
{
    char random[TOKEN_DIGITS / 2];

    if (getrandom(random, sizeof(random), 0) != (ssize_t)sizeof(random))
        return false;
    text_hex(out, (struct slice){random, sizeof(random)});
    return true;
}

void text_basic_credentials(struct buffer *out, struct slice userinfo)
{
    struct buffer plain = {0};

    text_from_percent(&plain, userinfo);
    if (!memchr(userinfo.data, ':', userinfo.length))
        buffer_append_byte(&plain, ':');
    buffer_append(out, SLICE("Basic "));
    text_base64(out, buffer_slice(&plain));
    buffer_free(&plain);
}

bool text_from_base64(struct buffer *out, struct slice text)
{
    static const char alphabet[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    unsigned bits = 0, held = 0;

    for (int i = 0; i < 2 && text.length && text.data[text.length - 1] == '='; i++)
        text.length--;
    for (size_t i = 0; i < text.length; i++) {
        const char *digit = memchr(alphabet, text.data[i], sizeof(alphabet) - 1);

        if (!digit)
            return false;
        bits = (bits & 0xff) << 6 | (unsigned)(digit - alphabet);
        held += 6;
        if (held >= 8) {
            held -= 8;
            buffer_append_byte(out, (char)(bits >> held));
        }
    }
    return text.length % 4 != 1;
}

void text_from_percent(struct buffer *out, struct slice text)
{
    for (size_t i = 0; i < text.length; i++) {
        int high =
            text.data[i] == '%' && i + 2 < text.length ? text_hex_digit(text.data[i + 1]) : -1;
        int low = high < 0 ? -1 : text_hex_digit(text.data[i + 2]);

        if (low < 0) {
            buffer_append_byte(out, text.data[i]);
        } else {
            buffer_append_byte(out, (char)(high << 4 | low));
            i += 2;
        }
    }
}

int text_hex_digit(char c)
{
    const char *digit = memchr(hex_digits, ascii_lower(c), sizeof(hex_digits) - 1);

    return digit ? (int)(digit - hex_digits) : -1;
}

void text_from_form(struct buffer *out, struct slice text)
{
    while (text.length) {
        size_t length = text.length;
        struct slice word = slice_split(&text, '+');

        text_from_percent(out, word);
        if (word.length < length)
            buffer_append_byte(out, ' ');
    }
}

void text_percent(struct buffer *out, struct slice bytes)
{
    for (size_t i = 0; i < bytes.length; i++) {
        char c = ascii_lower(bytes.data[i]);

        if ((c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || (c && strchr("-._~", c)))
            buffer_append_byte(out, bytes.data[i]);
        else
            buffer_printf(out, "%%%02X", (uint8_t)bytes.data[i]);
    }
}

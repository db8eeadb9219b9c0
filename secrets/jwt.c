#include "secrets/jwt.h"

#include "common/text.h"
#include "content/json_check.h"
#include "content/json_text.h"

static bool is_base64url(char c)
{
    return (c >= '0' && c <= '9') || (ascii_lower(c) >= 'a' && ascii_lower(c) <= 'z') || c == '-' ||
           c == '_';
}

size_t jwt_unsigned_tail(struct slice text)
{
    size_t start = text.length;

    for (int part = 0; part < 2; part++) {
        if (start < 2 || text.data[start - 1] != '.' || !is_base64url(text.data[start - 2]))
            return 0;
        for (start--; start && is_base64url(text.data[start - 1]);)
            start--;
    }
    return text.length - start;
}

/* Appends one part of a token, decoded. False unless it is a JSON object. */
static bool decode_object(struct slice part, struct buffer *out)
{
    struct buffer digits = {0};

    for (size_t i = 0; i < part.length; i++)
        buffer_append_byte(&digits, (char)(part.data[i] == '-'   ? '+'
                                           : part.data[i] == '_' ? '/'
                                                                 : part.data[i]));

    bool ok = text_from_base64(out, buffer_slice(&digits)) &&
              json_check(buffer_slice(out), 0, NULL) &&
              json_text_type(slice_trim(buffer_slice(out))) == JSON_TOKEN_OBJECT;

    buffer_free(&digits);
    return ok;
}

struct slice jwt_signature(struct slice token)
{
    struct buffer header = {0}, claims = {0};
    struct slice rest = token;
    bool ok = decode_object(slice_split(&rest, '.'), &header) &&
              decode_object(slice_split(&rest, '.'), &claims) &&
              jwt_unsigned_tail(slice_take(token, token.length - rest.length)) ==
                  token.length - rest.length;

    buffer_free(&header);
    buffer_free(&claims);
    return ok ? rest : SLICE("");
}

void jwt_subject(struct slice token, struct buffer *out)
{
    struct buffer claims = {0};

    slice_split(&token, '.');
    if (decode_object(slice_split(&token, '.'), &claims)) {
        struct slice subject = json_text_member(slice_trim(buffer_slice(&claims)), "sub");

        if (json_text_type(subject) == JSON_TOKEN_STRING)
            json_text_decode(subject, out);
    }
    buffer_free(&claims);
}

#include "common/text_decode.h"

#include <iconv.h>

/* The first character is a byte order mark or ASCII, and either shows the order (RFC 4627, 3). */
static const char *encoding_of(struct slice bytes)
{
    if (slice_starts_with(bytes, SLICE("\xfe\xff")) || slice_starts_with(bytes, SLICE("\0")))
        return "UTF-16BE";
    if (slice_starts_with(bytes, SLICE("\xff\xfe")) || (bytes.length > 1 && !bytes.data[1]))
        return "UTF-16LE";
    return NULL;
}

static bool convert(const char *encoding, struct slice bytes, struct buffer *out, struct diag *diag)
{
    iconv_t converter = iconv_open("UTF-8", encoding);

    if ((intptr_t)converter == -1)
        return diag_set(diag, "this system cannot read %s; save the file as UTF-8", encoding);

    size_t room = 2 * bytes.length, left = room;
    char *from = (char *)bytes.data, *to = buffer_reserve(out, room);
    bool done = iconv(converter, &from, &bytes.length, &to, &left) != (size_t)-1;

    iconv_close(converter);
    buffer_commit(out, room - left);
    return done || diag_set(diag, "the file starts as UTF-16 but is damaged; save it as UTF-8");
}

bool text_decode(struct slice bytes, struct buffer *storage, struct slice *text, struct diag *diag)
{
    const char *encoding = encoding_of(bytes);

    if (encoding && !convert(encoding, bytes, storage, diag))
        return false;
    *text = encoding ? buffer_slice(storage) : bytes;
    if (slice_starts_with(*text, SLICE("\xef\xbb\xbf")))
        *text = slice_skip(*text, 3);

    size_t line = 1, length = text->length ? strnlen(text->data, text->length) : 0;

    if (length == text->length)
        return true;
    while (length--)
        line += text->data[length] == '\n';
    return diag_set(diag, "line %zu: a NUL byte, so this is not text; save it as UTF-8", line);
}

struct slice text_next_line(struct slice *rest)
{
    size_t length = 0;

    while (length < rest->length && rest->data[length] != '\n' && rest->data[length] != '\r')
        length++;
    struct slice line = slice_take(*rest, length);
    *rest = slice_skip(*rest, length);
    *rest = slice_skip(*rest, slice_starts_with(*rest, SLICE("\r\n")) ? 2 : 1);
    return line;
}

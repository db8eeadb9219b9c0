#include "certs/der.h"

#include <openssl/objects.h>

enum { LONG_FORM = 0x80 };

size_t der_open(struct buffer *out, unsigned tag)
{
    buffer_append_byte(out, (char)tag);
    buffer_append_byte(out, 0);
    return buffer_length(out);
}

void der_close(struct buffer *out, size_t mark)
{
    size_t length = buffer_length(out) - mark;
    size_t extra = 0;

    if (length >= LONG_FORM)
        for (size_t rest = length; rest; rest >>= 8)
            extra++;

    char *contents = buffer_reserve(out, extra) - length;
    memmove(contents + extra, contents, length);
    buffer_commit(out, extra);
    contents[-1] = (char)(extra ? LONG_FORM | extra : length);
    for (size_t i = 0; i < extra; i++)
        contents[i] = (char)(length >> (8 * (extra - 1 - i)));
}

void der_put(struct buffer *out, unsigned tag, struct slice contents)
{
    size_t mark = der_open(out, tag);

    buffer_append(out, contents);
    der_close(out, mark);
}

void der_put_bits(struct buffer *out, struct slice bytes)
{
    size_t mark = der_open(out, DER_BIT_STRING);

    buffer_append_byte(out, 0); /* the number of unused bits */
    buffer_append(out, bytes);
    der_close(out, mark);
}

void der_put_oid(struct buffer *out, int nid)
{
    const ASN1_OBJECT *object = must(OBJ_nid2obj(nid));

    der_put(out, DER_OID, (struct slice){(const char *)OBJ_get0_data(object), OBJ_length(object)});
}

struct der_element der_next(struct slice *rest)
{
    const uint8_t *bytes = (const uint8_t *)rest->data;
    struct der_element element = {0};

    if (rest->length < 2)
        return element;

    size_t head = 2, length = bytes[1];
    if (length >= LONG_FORM) {
        head += length - LONG_FORM;
        if (head == 2 || head > 5 || head > rest->length)
            return element;
        length = 0;
        for (size_t i = 2; i < head; i++)
            length = length << 8 | bytes[i];
    }
    if (length > rest->length - head)
        return element;

    element.whole = slice_take(*rest, head + length);
    element.contents = slice_skip(element.whole, head);
    *rest = slice_skip(*rest, head + length);
    return element;
}

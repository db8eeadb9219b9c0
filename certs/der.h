/* Just enough DER (X.690) to write leaves and Java stores, and to take a leaf apart again. */
#pragma once

#include "common/buffer.h"

enum der_tag {
    DER_BOOLEAN = 0x01,
    DER_INTEGER = 0x02,
    DER_BIT_STRING = 0x03,
    DER_OCTET_STRING = 0x04,
    DER_OID = 0x06,
    DER_UTF8_STRING = 0x0c,
    DER_UTC_TIME = 0x17,
    DER_GENERALIZED_TIME = 0x18,
    DER_BMP_STRING = 0x1e,
    DER_SEQUENCE = 0x30,
    DER_SET = 0x31,
    DER_IMPLICIT = 0x80, /* plus the field's number */
    DER_EXPLICIT = 0xa0, /* likewise */
};

/* Starts an element. What is appended until der_close() gets the mark returned is its contents. */
size_t der_open(struct buffer *out, unsigned tag);
void der_close(struct buffer *out, size_t mark);

void der_put(struct buffer *out, unsigned tag, struct slice contents);
/* A BIT STRING of whole bytes. */
void der_put_bits(struct buffer *out, struct slice bytes);
/* The object identifier that OpenSSL knows by this number. */
void der_put_oid(struct buffer *out, int nid);

struct der_element {
    struct slice whole, contents;
};

/* Takes the next element off `rest`. If there is none, both slices are empty. */
struct der_element der_next(struct slice *rest);

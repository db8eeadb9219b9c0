/* Puts bytes into each content coding, with the libraries' own encoders. */
#pragma once

#include <brotli/encode.h>
#include <stdlib.h>
#include <zlib.h>
#include <zstd.h>

#include "content/decoder.h"

/* The codings by their names in a head; the second `deflate` has no zlib header. */
static const struct encoding {
    const char *name;
    enum coding coding;
    int zlib_bits;
} encodings[] = {
    {"identity", CODING_IDENTITY, 0},
    {"gzip", CODING_GZIP, MAX_WBITS + 16},
    {"deflate", CODING_DEFLATE, MAX_WBITS},
    {"deflate", CODING_DEFLATE, -MAX_WBITS},
    {"zstd", CODING_ZSTD, 0},
    {"br", CODING_BROTLI, 0},
};

static inline size_t encode_zlib(char *out, size_t size, struct slice plain, int bits)
{
    z_stream stream = {.next_in = (Bytef *)plain.data,
                       .avail_in = (uInt)plain.length,
                       .next_out = (Bytef *)out,
                       .avail_out = (uInt)size};

    if (deflateInit2(&stream, 1, Z_DEFLATED, bits, 8, Z_DEFAULT_STRATEGY) != Z_OK ||
        deflate(&stream, Z_FINISH) != Z_STREAM_END)
        abort();
    deflateEnd(&stream);
    return stream.total_out;
}

static inline void encode(struct buffer *out, const struct encoding *encoding, struct slice plain)
{
    size_t size = plain.length + plain.length / 8 + 1024;
    char *at = buffer_reserve(out, size);

    if (encoding->coding == CODING_IDENTITY) {
        buffer_append(out, plain);
        return;
    }
    if (encoding->coding == CODING_ZSTD)
        size = ZSTD_compress(at, size, plain.data, plain.length, 1);
    else if (encoding->coding != CODING_BROTLI)
        size = encode_zlib(at, size, plain, encoding->zlib_bits);
    else if (!BrotliEncoderCompress(2, 18, BROTLI_MODE_GENERIC, plain.length,
                                    (const uint8_t *)plain.data, &size, (uint8_t *)at))
        abort();
    buffer_commit(out, size);
}

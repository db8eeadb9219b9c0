/* Undoes a content coding (RFC 9110, section 8.4.1) a step at a time, under a bound on growth. */
#pragma once

#include "common/buffer.h"

enum coding {
    CODING_IDENTITY,
    CODING_GZIP,
    CODING_DEFLATE, /* with zlib's header, or bare as some servers send it */
    CODING_ZSTD,    /* with a window of at most 8 MiB (RFC 9659) */
    CODING_BROTLI,
    CODING_UNKNOWN, /* any other, or one coding on top of another */
};

/* A body may grow to the allowance plus its own size times the ratio. */
enum { DECODER_ALLOWANCE = 16 << 20, DECODER_RATIO = 100, DECODER_STEP = 64 << 10 };

/* Adds the value of one Content-Encoding field to what earlier ones said. */
enum coding coding_add(enum coding so_far, struct slice value);
/* The coding that a file's first bytes show. CODING_UNKNOWN while more bytes are needed. */
enum coding coding_sniff(struct slice start);

enum decode { DECODE_OK, DECODE_MALFORMED, DECODE_TOO_LARGE };

struct decoder;

/* `coding` is neither CODING_IDENTITY nor CODING_UNKNOWN. */
struct decoder *decoder_new(enum coding coding);
void decoder_free(struct decoder *decoder);

/* Takes some of `*input`, and appends at most DECODER_STEP bytes to `out`. Call it for as long as
 * there is input, or decoder_has_output(). */
enum decode decoder_step(struct decoder *decoder, struct slice *input, struct buffer *out);
bool decoder_has_output(const struct decoder *decoder);

/* True if nothing that it has taken is still to come out. */
bool decoder_is_drained(const struct decoder *decoder);
/* True if the body may end here. */
bool decoder_is_complete(const struct decoder *decoder);
/* About how much memory it is using. */
size_t decoder_memory(const struct decoder *decoder);

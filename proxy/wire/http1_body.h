/* Takes an HTTP/1 body out of its framing, without copying it (RFC 9112, sections 6 and 7). */
#pragma once

#include "common/buffer.h"
#include "proxy/wire/http.h"
#include "proxy/wire/parse_result.h"

enum { CHUNK_LINE_MAX = 4096, TRAILERS_MAX = 65536, CHUNK_START_SIZE = 20 };

/* A zeroed body is one that has ended. */
struct http1_body {
    enum {
        BODY_DONE,
        BODY_COUNTED,
        BODY_UNTIL_CLOSE,
        BODY_CHUNK_SIZE,
        BODY_CHUNK_DATA,
        BODY_CHUNK_END,
        BODY_TRAILERS,
    } state;
    uint64_t remaining;       /* of the body, or of this chunk */
    bool from_server, mended; /* the second as for a head */
    size_t scanned;
    struct http_fields trailers;
    const char *problem; /* static text, after PARSE_ERROR */
};

void http1_body_begin(struct http1_body *body, const struct http_head *head);

/* Consumes from the front of `*bytes`, up to the end of one run of data, and points `*data` at that
 * run, which may be empty. After PARSE_MORE, call again: with the same bytes and more, if it
 * consumed none. */
enum parse http1_body_read(struct http1_body *body, struct slice *bytes, struct slice *data);

void http1_body_free(struct http1_body *body);

/* The line that opens a chunk of `size` bytes. */
struct slice http1_chunk_start(size_t size, char text[CHUNK_START_SIZE]);

/* An incremental reader of server-sent events, as the HTML standard defines them. It holds only an
 * event that is cut by the end of a piece. Zero a reader and set `limit`.
 *
 *     while ((step = sse_next(&reader, &piece, &event)) != SSE_MORE)
 *         ... */
#pragma once

#include "common/buffer.h"

/* Valid until the next call, and while the piece is. */
struct sse_event {
    struct slice raw;  /* as sent, with its blank line; one after another, these are the stream */
    struct slice type; /* empty unless it has an `event` field */
    struct slice data; /* its `data` fields, joined by line feeds; empty for a mere comment */
};

enum sse_step {
    SSE_EVENT,
    SSE_MORE,      /* the piece is used up */
    SSE_TOO_LARGE, /* an event has passed `limit`; reading on drops it and gives the next */
};

struct sse_reader {
    size_t limit; /* on the raw bytes of one event */

    /* The rest is private. */
    struct buffer held, data;
    bool begun, in_line, after_cr, dropping, held_is_spent;
};

/* Takes bytes from the front of `*piece`. */
enum sse_step sse_next(struct sse_reader *reader, struct slice *piece, struct sse_event *event);

/* After SSE_MORE: the bytes of an event that has not ended. Clients discard one that never does. */
static inline struct slice sse_unfinished(const struct sse_reader *reader)
{
    return buffer_slice(&reader->held);
}

/* Appends `event` with other data, and its other fields as they were. */
void sse_rewrite(const struct sse_event *event, struct slice data, struct buffer *out);

void sse_reader_free(struct sse_reader *reader);

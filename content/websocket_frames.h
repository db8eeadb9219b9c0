/* Runs the payloads of a stream of WebSocket frames (RFC 6455) through a filter, and puts the
 * frames together again as they came. So a secret is found behind a client's masking key and across
 * fragments, and the end of a message is never held back. */
#pragma once

#include "common/buffer.h"

/* How much may wait, framing included, behind what the filter holds back. */
enum { FRAMES_HELD_MAX = 256 << 10 };

/* Returns in `*out` the next of the bytes that it was given, all of them if `last`. It may alter
 * those of unmasked frames. */
typedef bool frames_filter(void *context, struct slice payload, bool last, struct slice *out);

/* Set the first two members and zero the rest. */
struct frames {
    frames_filter *filter;
    void *context;

    uint8_t head[14];
    size_t head_length;
    uint64_t left, position; /* in the current frame's payload */
    bool in_message;

    struct buffer wire;  /* as it came; the first `ready` bytes have passed the filter */
    struct buffer spans; /* where in the rest the payloads lie */
    struct buffer plain;
    size_t ready;
};

/* `*out` is valid until the next call. False if the filter failed, or too much is held. */
bool frames_feed(struct frames *frames, struct slice bytes, bool last, struct slice *out);
void frames_free(struct frames *frames);

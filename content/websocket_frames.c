#include "content/websocket_frames.h"

enum { FINAL = 0x80, CONTROL = 0x08, MASKED = 0x80, KEY_SIZE = 4 };

/* A stretch of the wire that waits for the filter, or behind it. */
struct span {
    size_t length;
    enum { SPAN_FRAMING, SPAN_PAYLOAD, SPAN_MASKED_PAYLOAD } kind;
};

static size_t length_size(const uint8_t *head)
{
    uint8_t length = head[1] & 0x7f;

    return length == 127 ? 8 : length == 126 ? 2 : 0;
}

static bool head_is_whole(const struct frames *frames)
{
    return frames->head_length >= 2 &&
           frames->head_length ==
               2 + length_size(frames->head) + (frames->head[1] & MASKED ? KEY_SIZE : 0);
}

/* Moves `ready` over the framing, and over as much payload as the filter has returned. */
static void release(struct frames *frames, struct slice passed)
{
    while (buffer_length(&frames->spans)) {
        char *first = frames->spans.data + frames->spans.start;
        struct span span;

        memcpy(&span, first, sizeof span);

        struct slice part = slice_take(passed, span.kind == SPAN_FRAMING ? 0 : span.length);
        size_t step = span.kind == SPAN_FRAMING ? span.length : part.length;

        if (span.kind == SPAN_PAYLOAD && step)
            memcpy(frames->wire.data + frames->wire.start + frames->ready, part.data, step);
        passed = slice_skip(passed, part.length);
        frames->ready += step;
        span.length -= step;
        if (span.length) {
            memcpy(first, &span, sizeof span);
            return;
        }
        buffer_consume(&frames->spans, sizeof span);
    }
}

static void queue(struct frames *frames, struct slice bytes, struct span span)
{
    buffer_append(&frames->wire, bytes);
    buffer_append(&frames->spans, (struct slice){(const char *)&span, sizeof span});
}

static bool filter(struct frames *frames, struct slice payload, bool last)
{
    struct slice passed;

    if (!frames->filter(frames->context, payload, last, &passed))
        return false;
    release(frames, passed);
    return true;
}

static void read_head(struct frames *frames, struct slice *bytes)
{
    size_t count = 0;

    while (count < bytes->length && !head_is_whole(frames))
        frames->head[frames->head_length++] = (uint8_t)bytes->data[count++];
    queue(frames, slice_take(*bytes, count), (struct span){count, SPAN_FRAMING});
    *bytes = slice_skip(*bytes, count);
    if (!head_is_whole(frames))
        return;
    frames->position = 0;
    frames->left = length_size(frames->head) ? 0 : frames->head[1] & 0x7f;
    for (size_t i = 0; i < length_size(frames->head); i++)
        frames->left = frames->left << 8 | frames->head[2 + i];
}

static struct slice unmask(struct frames *frames, struct slice payload)
{
    const uint8_t *key = frames->head + frames->head_length - KEY_SIZE;
    uint64_t position = frames->position;

    buffer_clear(&frames->plain);

    char *plain = buffer_reserve(&frames->plain, payload.length);

    for (size_t i = 0; i < payload.length; i++)
        plain[i] = (char)(payload.data[i] ^ key[(position + i) % KEY_SIZE]);
    return (struct slice){plain, payload.length};
}

static bool read_payload(struct frames *frames, struct slice *bytes)
{
    struct slice payload =
        slice_take(*bytes, frames->left < SIZE_MAX ? (size_t)frames->left : SIZE_MAX);
    bool masked = frames->head[1] & MASKED, final = frames->head[0] & FINAL;
    /* A ping between two fragments is no part of their message. */
    bool aside = (frames->head[0] & CONTROL) && frames->in_message;
    struct span span = {payload.length, masked ? SPAN_MASKED_PAYLOAD : SPAN_PAYLOAD};

    if (aside)
        span.kind = SPAN_FRAMING;
    queue(frames, payload, span);
    *bytes = slice_skip(*bytes, payload.length);
    if (masked && payload.length)
        payload = unmask(frames, payload);
    frames->position += payload.length;
    frames->left -= payload.length;
    if (frames->left == 0)
        frames->head_length = 0;
    if (aside)
        return true;
    frames->in_message = !final || frames->left > 0;
    return filter(frames, payload, !frames->in_message);
}

bool frames_feed(struct frames *frames, struct slice bytes, bool last, struct slice *out)
{
    buffer_consume(&frames->wire, frames->ready);
    frames->ready = 0;
    if (buffer_length(&frames->wire) > FRAMES_HELD_MAX)
        return false;
    while (bytes.length) {
        if (!head_is_whole(frames))
            read_head(frames, &bytes);
        if (head_is_whole(frames) && !read_payload(frames, &bytes))
            return false;
    }
    if (last && !filter(frames, SLICE(""), true))
        return false;
    release(frames, SLICE(""));
    *out = slice_take(buffer_slice(&frames->wire), frames->ready);
    return true;
}

void frames_free(struct frames *frames)
{
    buffer_free(&frames->wire);
    buffer_free(&frames->spans);
    buffer_free(&frames->plain);
}

#include "proxy/wire/h2_frames.h"

#include "proxy/wire/cursor.h"

enum { PREFACE_SIZE = 24, DATA = 0, HEADERS = 1, RST_STREAM = 3, END_STREAM = 1 };

static bool has_ended(const struct h2_frames *frames, uint32_t id)
{
    for (size_t i = 0; id && id <= frames->highest_ended && i < H2_ENDED_STREAMS_MAX; i++)
        if (frames->ended[i] == id)
            return true;
    return false;
}

/* False if the frame comes after the end of its stream. */
static bool read_header(struct h2_frames *frames)
{
    struct cursor cursor = cursor_of((struct slice){frames->header, sizeof(frames->header)});

    frames->header_length = 0;
    frames->skipping = cursor_number(&cursor, 3);

    uint8_t type = cursor_u8(&cursor);
    uint8_t flags = cursor_u8(&cursor);
    uint32_t id = cursor_number(&cursor, 4) & INT32_MAX;
    bool carries_message = type == DATA || type == HEADERS;

    if (has_ended(frames, id))
        return !carries_message;
    if (type == RST_STREAM || (carries_message && flags & END_STREAM)) {
        frames->ended[frames->ended_count++ % H2_ENDED_STREAMS_MAX] = id;
        if (id > frames->highest_ended)
            frames->highest_ended = id;
    }
    return true;
}

size_t h2_frames_check(struct h2_frames *frames, struct slice bytes)
{
    if (!frames->begun)
        frames->skipping = PREFACE_SIZE;
    frames->begun = true;
    for (struct slice rest = bytes;;) {
        size_t skipped = slice_take(rest, frames->skipping).length;

        frames->skipping -= skipped;
        rest = slice_skip(rest, skipped);
        if (rest.length == 0)
            return bytes.length;

        struct slice part = slice_take(rest, sizeof(frames->header) - frames->header_length);

        memcpy(frames->header + frames->header_length, part.data, part.length);
        frames->header_length += (uint8_t)part.length;
        if (frames->header_length == sizeof(frames->header) && !read_header(frames))
            return bytes.length - rest.length;
        rest = slice_skip(rest, part.length);
    }
}

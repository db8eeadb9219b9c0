/* The one way in which the binary parsers touch a peer's bytes. A read past the end yields zeros
 * and marks the cursor for good, so a parser reads a whole structure and then checks once. */
#pragma once

#include "common/slice.h"

struct cursor {
    struct slice rest;
    bool overrun;
};

static inline struct cursor cursor_of(struct slice bytes)
{
    return (struct cursor){.rest = bytes};
}

/* Exactly `count` bytes, or none. */
static inline struct slice cursor_bytes(struct cursor *cursor, size_t count)
{
    if (cursor->overrun || count > cursor->rest.length) {
        *cursor = (struct cursor){.overrun = true};
        return (struct slice){0};
    }
    struct slice bytes = slice_take(cursor->rest, count);
    cursor->rest = slice_skip(cursor->rest, count);
    return bytes;
}

/* A big-endian number of `width` bytes, at most four. */
static inline uint32_t cursor_number(struct cursor *cursor, size_t width)
{
    struct slice bytes = cursor_bytes(cursor, width);
    uint32_t number = 0;

    for (size_t i = 0; i < bytes.length; i++)
        number = number << 8 | (uint8_t)bytes.data[i];
    return number;
}

static inline uint8_t cursor_u8(struct cursor *cursor)
{
    return (uint8_t)cursor_number(cursor, 1);
}

static inline uint16_t cursor_u16(struct cursor *cursor)
{
    return (uint16_t)cursor_number(cursor, 2);
}

/* True if the next byte has arrived and is not `expected`. */
static inline bool cursor_differs(struct cursor *cursor, uint8_t expected)
{
    return cursor_u8(cursor) != expected && !cursor->overrun;
}

/* Bytes that follow their length, which is `width` bytes wide. */
static inline struct slice cursor_vector(struct cursor *cursor, size_t width)
{
    return cursor_bytes(cursor, cursor_number(cursor, width));
}

/* Leaves `out` as it is after an overrun. */
static inline void cursor_copy(struct cursor *cursor, void *out, size_t count)
{
    struct slice bytes = cursor_bytes(cursor, count);

    if (bytes.length)
        memcpy(out, bytes.data, bytes.length);
}

/* True if every read succeeded and nothing is left. */
static inline bool cursor_is_spent(const struct cursor *cursor)
{
    return !cursor->overrun && cursor->rest.length == 0;
}

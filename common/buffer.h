/* A growing queue of bytes: appended at the end, consumed from the front. A zeroed one is empty. */
#pragma once

#include "common/alloc.h"
#include "common/slice.h"

struct buffer {
    char *data;
    size_t start, end, capacity;
};

static inline size_t buffer_length(const struct buffer *buffer)
{
    return buffer->end - buffer->start;
}

/* Valid until the buffer next changes. */
static inline struct slice buffer_slice(const struct buffer *buffer)
{
    return slice_skip((struct slice){buffer->data, buffer->end}, buffer->start);
}

/* The slow half of buffer_reserve(). */
char *buffer_grow(struct buffer *buffer, size_t size) NEVER_NULL;

/* Makes room for `size` more bytes and returns where they go; buffer_commit() then counts them. */
static inline char *buffer_reserve(struct buffer *buffer, size_t size)
{
    if (buffer->data && size <= buffer->capacity - buffer->end)
        return buffer->data + buffer->end;
    return buffer_grow(buffer, size);
}

static inline void buffer_commit(struct buffer *buffer, size_t size)
{
    buffer->end += size;
}

void buffer_append(struct buffer *buffer, struct slice bytes);
void buffer_append_byte(struct buffer *buffer, char byte);
void buffer_append_number(struct buffer *buffer, uint64_t number);
void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);

/* Moves the first `size` bytes of `from` to the end of `to`, without a copy where it can. */
void buffer_move(struct buffer *to, struct buffer *from, size_t size);

/* The contents with a NUL after them, valid until the buffer next changes. */
const char *buffer_text(struct buffer *buffer) NEVER_NULL;

/* These two keep the memory; buffer_free() returns it and leaves the buffer empty and usable. */
void buffer_consume(struct buffer *buffer, size_t size);
void buffer_clear(struct buffer *buffer);
void buffer_free(struct buffer *buffer);
/* buffer_consume(), but a large buffer gives those pages back now. To free many at once takes
 * milliseconds.
 */
void buffer_consume_and_release(struct buffer *buffer, size_t size);

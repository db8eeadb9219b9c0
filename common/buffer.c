#include "common/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SMALLEST_CAPACITY = 256, RELEASED_FROM = 4 << 20 };

char *buffer_grow(struct buffer *buffer, size_t size)
{
    size_t length = buffer_length(buffer);

    /* Moving down only when that frees as much as it copies keeps appending linear. */
    if (buffer->data && buffer->start >= length) {
        memmove(buffer->data, buffer->data + buffer->start, length);
        buffer->start = 0;
        buffer->end = length;
    }
    if (!buffer->data || size > buffer->capacity - buffer->end) {
        size_t needed = buffer->end + size;
        size_t doubled = buffer->capacity ? buffer->capacity * 2 : SMALLEST_CAPACITY;

        buffer->capacity = needed > doubled ? needed : doubled;
        buffer->data = xreallocarray(buffer->data, buffer->capacity, 1);
    }
    return buffer->data + buffer->end;
}

void buffer_append(struct buffer *buffer, struct slice bytes)
{
    if (bytes.length == 0)
        return;
    memcpy(buffer_reserve(buffer, bytes.length), bytes.data, bytes.length);
    buffer_commit(buffer, bytes.length);
}

void buffer_append_byte(struct buffer *buffer, char byte)
{
    *buffer_reserve(buffer, 1) = byte;
    buffer_commit(buffer, 1);
}

void buffer_append_number(struct buffer *buffer, uint64_t number)
{
    char digits[20];
    size_t first = sizeof(digits);

    do
        digits[--first] = (char)('0' + number % 10);
    while (number /= 10);
    buffer_append(buffer, (struct slice){digits + first, sizeof(digits) - first});
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length <= 0)
        return;

    va_start(arguments, format);
    vsnprintf(buffer_reserve(buffer, (size_t)length + 1), (size_t)length + 1, format, arguments);
    va_end(arguments);
    buffer_commit(buffer, (size_t)length);
}

void buffer_move(struct buffer *to, struct buffer *from, size_t size)
{
    if (size == 0)
        return;
    if (size == buffer_length(from) && buffer_length(to) == 0) {
        buffer_free(to);
        *to = *from;
        *from = (struct buffer){0};
        return;
    }
    buffer_append(to, slice_take(buffer_slice(from), size));
    buffer_consume(from, size);
}

const char *buffer_text(struct buffer *buffer)
{
    *buffer_reserve(buffer, 1) = '\0';
    return buffer->data + buffer->start;
}

void buffer_consume(struct buffer *buffer, size_t size)
{
    if (size >= buffer_length(buffer))
        buffer_clear(buffer);
    else
        buffer->start += size;
}

void buffer_consume_and_release(struct buffer *buffer, size_t size)
{
    if (buffer->capacity >= RELEASED_FROM && size < buffer_length(buffer)) {
        uintptr_t page = (uintptr_t)getpagesize(), base = (uintptr_t)buffer->data;
        uintptr_t first = (base + buffer->start) / page * page;
        uintptr_t end = (base + buffer->start + size) / page * page;

        first += first < base ? page : 0;
        if (first < end)
            madvise(buffer->data + (first - base), end - first, MADV_DONTNEED);
    }
    buffer_consume(buffer, size);
}

void buffer_clear(struct buffer *buffer)
{
    buffer->start = buffer->end = 0;
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}

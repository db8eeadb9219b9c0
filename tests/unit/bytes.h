/* cmocka, with assertions on slices and buffers. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "common/buffer.h"
#include "common/net/address.h"

/* Defines a test that needs no fixture. */
#define TEST(name) static void name(void **state_ __attribute__((unused)))

/* The analyser does not know that fail_msg() never returns. */
#define require(condition, ...)                                                                    \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fail_msg(__VA_ARGS__);                                                                 \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

#define assert_slice(actual, expected)                                                             \
    do {                                                                                           \
        struct slice actual_ = (actual), expected_ = (expected);                                   \
        require(slice_equals(actual_, expected_), "'%.*s' (%zu bytes) is not '%.*s' (%zu bytes)",  \
                SLICE_ARGS(actual_), actual_.length, SLICE_ARGS(expected_), expected_.length);     \
    } while (0)

#define assert_contains(text, part)                                                                \
    do {                                                                                           \
        const char *text_ = (text);                                                                \
        require(text_ &&strstr(text_, part), "'%s' does not contain '%s'",                         \
                text_ ? text_ : "(null)", part);                                                   \
    } while (0)

#define assert_address(address, expected)                                                          \
    assert_string_equal(address_format(address, (char[ADDRESS_TEXT_SIZE]){0}), expected)

/* Checks what a buffer holds, and empties it. */
#define assert_drained(buffer, expected)                                                           \
    do {                                                                                           \
        assert_slice(buffer_slice(buffer), expected);                                              \
        buffer_free(buffer);                                                                       \
    } while (0)

static inline struct address address_of(const char *text)
{
    struct address address;

    assert_true(address_parse(slice_of(text), &address));
    return address;
}

/* A copy with nothing after it, so that AddressSanitizer sees a parser read one byte too many.
 * It lasts until the next call. */
static inline struct slice fenced(struct slice bytes)
{
    static char *copy;
    char *next = xmalloc(bytes.length);

    if (bytes.length)
        memcpy(next, bytes.data, bytes.length);
    free(copy);
    copy = next;
    return (struct slice){copy, bytes.length};
}

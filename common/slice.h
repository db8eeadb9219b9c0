/* Borrowed bytes that carry their length. A slice need not end in NUL; a zeroed one is empty. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct slice {
    const char *data;
    size_t length;
};

#define SLICE(literal) ((struct slice){"" literal, sizeof(literal) - 1})
/* The arguments of a "%.*s" conversion. */
#define SLICE_ARGS(slice) (int)(slice).length, (slice).data ? (slice).data : ""

/* NULL gives the empty slice. */
static inline struct slice slice_of(const char *text)
{
    return (struct slice){text, text ? strlen(text) : 0};
}

/* The first `count` bytes, or all if there are fewer. */
static inline struct slice slice_take(struct slice slice, size_t count)
{
    return (struct slice){slice.data, count < slice.length ? count : slice.length};
}

/* What follows the first `count` bytes. */
static inline struct slice slice_skip(struct slice slice, size_t count)
{
    if (count > slice.length)
        count = slice.length;
    return count ? (struct slice){slice.data + count, slice.length - count} : slice;
}

static inline bool slice_equals(struct slice a, struct slice b)
{
    return a.length == b.length && (a.length == 0 || memcmp(a.data, b.data, a.length) == 0);
}

static inline bool slice_starts_with(struct slice slice, struct slice prefix)
{
    return slice_equals(slice_take(slice, prefix.length), prefix);
}

static inline char ascii_lower(char c)
{
    return (char)(c >= 'A' && c <= 'Z' ? c + ('a' - 'A') : c);
}

static inline bool ascii_is_alnum(char c)
{
    return (c >= '0' && c <= '9') || (ascii_lower(c) >= 'a' && ascii_lower(c) <= 'z');
}

static inline bool slice_equals_nocase(struct slice a, struct slice b)
{
    if (a.length != b.length)
        return false;
    for (size_t i = 0; i < a.length; i++)
        if (ascii_lower(a.data[i]) != ascii_lower(b.data[i]))
            return false;
    return true;
}

/* Without spaces, tabs, CR and LF at either end. */
struct slice slice_trim(struct slice slice);

/* Returns what precedes the first `separator` (all, if there is none) and moves `rest` past it. */
static inline struct slice slice_split(struct slice *rest, char separator)
{
    const char *found = rest->length ? memchr(rest->data, separator, rest->length) : NULL;
    struct slice first = found ? slice_take(*rest, (size_t)(found - rest->data)) : *rest;

    *rest = slice_skip(*rest, first.length + 1);
    return first;
}

/* If it starts or ends so, these take that off and return true. */
bool slice_take_prefix(struct slice *slice, struct slice prefix);
bool slice_take_suffix(struct slice *slice, struct slice suffix);
/* Takes off the decimal digits that it starts with, and returns them. */
struct slice slice_take_digits(struct slice *slice);

/* Decimal digits and nothing else, without overflow. */
bool slice_to_number(struct slice slice, uint64_t *number);

/* A NUL-terminated copy, which the caller frees. */
char *slice_dup(struct slice slice);

/* FNV-1a, carried on from `hash`. Stored files hold its results, so it may never change. A peer can
 * make collisions in it. */
#define SLICE_HASH_START UINT64_C(0xcbf29ce484222325)
uint64_t slice_hash(uint64_t hash, struct slice slice);

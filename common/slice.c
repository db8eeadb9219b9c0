#include "common/slice.h"

#include "common/alloc.h"

static bool is_space(char c)
{
    return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

struct slice slice_trim(struct slice slice)
{
    while (slice.length && is_space(slice.data[0]))
        slice = slice_skip(slice, 1);
    while (slice.length && is_space(slice.data[slice.length - 1]))
        slice.length--;
    return slice;
}

bool slice_take_prefix(struct slice *slice, struct slice prefix)
{
    if (!slice_starts_with(*slice, prefix))
        return false;
    *slice = slice_skip(*slice, prefix.length);
    return true;
}

bool slice_take_suffix(struct slice *slice, struct slice suffix)
{
    if (slice->length < suffix.length ||
        !slice_equals(slice_skip(*slice, slice->length - suffix.length), suffix))
        return false;
    slice->length -= suffix.length;
    return true;
}

struct slice slice_take_digits(struct slice *slice)
{
    struct slice digits = {slice->data, 0};

    while (digits.length < slice->length && slice->data[digits.length] >= '0' &&
           slice->data[digits.length] <= '9')
        digits.length++;
    *slice = slice_skip(*slice, digits.length);
    return digits;
}

bool slice_to_number(struct slice slice, uint64_t *number)
{
    uint64_t value = 0;

    for (size_t i = 0; i < slice.length; i++) {
        char c = slice.data[i];

        if (c < '0' || c > '9' || __builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, c - '0', &value))
            return false;
    }
    *number = value;
    return slice.length > 0;
}

char *slice_dup(struct slice slice)
{
    char *text = xmalloc(slice.length + 1);

    if (slice.length)
        memcpy(text, slice.data, slice.length);
    text[slice.length] = '\0';
    return text;
}

uint64_t slice_hash(uint64_t hash, struct slice slice)
{
    for (size_t i = 0; i < slice.length; i++)
        hash = (hash ^ (uint8_t)slice.data[i]) * UINT64_C(0x100000001b3);
    return hash;
}

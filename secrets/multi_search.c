/* A string of n bytes holds n - 2 runs of three. So it is enough to look up one such run of the
 * text in every n - 2, and most of the text is never read. */
#include "secrets/multi_search.h"

#include <endian.h>
#include <stdlib.h>

#include "common/alloc.h"

enum { BUCKET_BITS = 14, LONGEST_STRIDE = 16, BLOCK = 8 };

/* Three bytes of a string. They are numbered from 1, so that 0 ends a chain. */
struct gram {
    uint32_t string, offset, next;
};

/* The multiplier's low byte is zero, so the word's high byte plays no part. */
static inline uint32_t hash(uint32_t word)
{
    return word * 0x9e377900U >> (32 - BUCKET_BITS);
}

static inline uint32_t bucket_of(const char *text)
{
    const uint8_t *bytes = (const uint8_t *)text;

    return hash(bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16);
}

/* The same in one load, where a fourth byte can be read. */
static inline uint32_t bucket_of_word(const char *text)
{
    uint32_t word;

    memcpy(&word, text, sizeof word);
    return hash(le32toh(word));
}

void multi_search_add(struct multi_search *set, struct slice text, unsigned owner)
{
    for (size_t i = set->count; i > 0 && set->list[i - 1].owner == owner; i--)
        if (slice_equals(text, (struct slice){set->list[i - 1].text, set->list[i - 1].length}))
            return;
    set->list = xreallocarray(set->list, set->count + 1, sizeof *set->list);
    set->list[set->count++] = (struct search_string){slice_dup(text), text.length, owner};
}

void multi_search_seal(struct multi_search *set)
{
    uint16_t count = 0;

    if (set->count == 0)
        return;
    set->stride = LONGEST_STRIDE;
    for (size_t i = 0; i < set->count; i++)
        if (set->list[i].length - (SEARCH_STRING_MIN - 1) < set->stride)
            set->stride = set->list[i].length - (SEARCH_STRING_MIN - 1);
    if (set->count * set->stride > UINT16_MAX)
        set->stride = UINT16_MAX / set->count;
    set->buckets = xcalloc((size_t)1 << BUCKET_BITS, sizeof *set->buckets);
    set->grams = xcalloc(set->count * set->stride + 1, sizeof *set->grams);
    for (uint32_t i = 0; i < set->count; i++) {
        for (uint32_t offset = 0; offset < set->stride; offset++) {
            uint16_t *bucket = &set->buckets[bucket_of(set->list[i].text + offset)];

            set->grams[++count] = (struct gram){i, offset, *bucket};
            *bucket = count;
        }
    }
}

void multi_search_free(struct multi_search *set)
{
    for (size_t i = 0; i < set->count; i++) {
        explicit_bzero(set->list[i].text, set->list[i].length);
        free(set->list[i].text);
    }
    free(set->list);
    free(set->grams);
    free(set->buckets);
    *set = (struct multi_search){0};
}

/* Most of the time goes here, so a whole block of bytes is dismissed with one branch. */
static size_t skip_blocks(const uint16_t *buckets, struct slice text, size_t at)
{
    for (; at + BLOCK + SEARCH_STRING_MIN <= text.length; at += BLOCK) {
        uint16_t any = 0;

#pragma GCC unroll 8
        for (size_t i = 0; i < BLOCK; i++)
            any |= buckets[bucket_of_word(text.data + at + i)];
        if (any)
            break;
    }
    return at;
}

/* Moves on to the next run of the text that some string may hold, and one stride past it. */
static bool probe(const struct multi_search *set, struct search *search)
{
    const char *text = search->text.data;
    size_t at = search->probe, length = search->text.length, stride = set->stride;
    uint32_t gram = 0;

    if (stride == 1)
        at = skip_blocks(set->buckets, search->text, at);
    for (; !gram && at + SEARCH_STRING_MIN <= length; at += stride)
        gram = set->buckets[bucket_of(text + at)];
    search->probe = at;
    search->gram = gram;
    return gram != 0;
}

const struct search_string *multi_search_next(const struct multi_search *set, struct search *search)
{
    while (set->count && (search->gram || probe(set, search))) {
        const struct gram *gram = &set->grams[search->gram];
        const struct search_string *string = &set->list[gram->string];
        size_t at = search->probe - set->stride;

        search->gram = gram->next;
        if (gram->offset > at)
            continue;
        search->start = at - gram->offset;
        if (slice_starts_with(slice_skip(search->text, search->start),
                              (struct slice){string->text, string->length}))
            return string;
    }
    return NULL;
}

size_t search_string_overhang(const struct search_string *string, struct slice text)
{
    if (text.length >= string->length)
        text = slice_skip(text, text.length - string->length + 1);
    while (text.length) {
        const char *first = memchr(text.data, string->text[0], text.length);

        if (!first)
            break;
        text = slice_skip(text, (size_t)(first - text.data));
        if (memcmp(text.data, string->text, text.length) == 0)
            return text.length;
        text = slice_skip(text, 1);
    }
    return 0;
}

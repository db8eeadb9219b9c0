/* A string of n bytes holds n - 2 runs of three. So it is enough to look up one such run of the
 * text in every n - 2, and most of the text is never read. Where the shortest string has only three
 * bytes that saves nothing, and a prefilter skips text instead. */
#include "secrets/multi_search.h"

#include <endian.h>
#include <limits.h>
#include <stdlib.h>

#include "common/alloc.h"
#include "secrets/prefilter.h"

enum { BUCKET_BITS = 14, LONGEST_STRIDE = 32, SIEVE_BITS = 17, BLOCK = 8 };

/* Three bytes of a string. They are numbered from 1, so that 0 ends a chain. */
struct gram {
    uint32_t bytes;
    uint16_t string, offset, next;
};

/* The multiplier's low byte is zero, so the word's high byte plays no part. */
static inline uint32_t hash(uint32_t word, int bits)
{
    return word * 0x9e377900U >> (32 - bits);
}

static inline uint32_t gram_at(const char *text)
{
    const uint8_t *bytes = (const uint8_t *)text;

    return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16;
}

/* As good as gram_at() for hash(), in one load, where a fourth byte can be read. */
static inline uint32_t word_at(const char *text)
{
    uint32_t word;

    memcpy(&word, text, sizeof word);
    return le32toh(word);
}

static inline struct slice text_of(const struct search_string *string)
{
    return (struct slice){string->text, string->length};
}

void multi_search_add(struct multi_search *set, struct slice text, unsigned owner)
{
    for (size_t i = set->count; i > 0 && set->list[i - 1].owner == owner; i--)
        if (slice_equals(text, text_of(&set->list[i - 1])))
            return;
    set->list = xreallocarray(set->list, set->count + 1, sizeof *set->list);
    set->list[set->count++] = (struct search_string){slice_dup(text), text.length, owner};
    set->is_first_byte[(uint8_t)text.data[0]] = true;
    if (text.length > set->longest)
        set->longest = text.length;
}

static void make_prefilter(struct multi_search *set)
{
    struct prefilter filter = {0};

    for (size_t i = 0; i < set->count; i++)
        prefilter_add(&filter, text_of(&set->list[i]));
    if (prefilter_is_usable(&filter)) {
        set->prefilter = xmalloc(sizeof filter);
        *set->prefilter = filter;
    }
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
    set->sieve = xcalloc(((size_t)1 << SIEVE_BITS) / 64, sizeof *set->sieve);
    set->grams = xcalloc(set->count * set->stride + 1, sizeof *set->grams);
    for (size_t i = 0; i < set->count; i++) {
        for (size_t offset = 0; offset < set->stride; offset++) {
            uint32_t bytes = gram_at(set->list[i].text + offset);
            uint16_t *bucket = &set->buckets[hash(bytes, BUCKET_BITS)];
            uint32_t bit = hash(bytes, SIEVE_BITS);

            set->grams[++count] = (struct gram){bytes, (uint16_t)i, (uint16_t)offset, *bucket};
            *bucket = count;
            set->sieve[bit / 64] |= UINT64_C(1) << bit % 64;
        }
    }
    if (set->stride == 1)
        make_prefilter(set);
}

void multi_search_free(struct multi_search *set)
{
    for (size_t i = 0; i < set->count; i++) {
        explicit_bzero(set->list[i].text, set->list[i].length);
        free(set->list[i].text);
    }
    if (set->grams) {
        explicit_bzero(set->grams, (set->count * set->stride + 1) * sizeof *set->grams);
        explicit_bzero(set->buckets, sizeof *set->buckets << BUCKET_BITS);
        explicit_bzero(set->sieve, ((size_t)1 << SIEVE_BITS) / CHAR_BIT);
    }
    free(set->list);
    free(set->prefilter);
    free(set->grams);
    free(set->buckets);
    free(set->sieve);
    *set = (struct multi_search){0};
}

/* For want of a prefilter, a whole block of bytes is dismissed with one branch. */
static size_t skip_blocks(const uint16_t *buckets, struct slice text, size_t at)
{
    for (; at + BLOCK + SEARCH_STRING_MIN <= text.length; at += BLOCK) {
        uint16_t any = 0;

#pragma GCC unroll 8
        for (size_t i = 0; i < BLOCK; i++)
            any |= buckets[hash(word_at(text.data + at + i), BUCKET_BITS)];
        if (any)
            break;
    }
    return at;
}

/* Many buckets are in use, and each that is met costs a mispredicted branch. Few bits are. */
static size_t skip_strides(const struct multi_search *set, struct slice text, size_t at)
{
    for (; at + sizeof(uint32_t) <= text.length; at += set->stride) {
        uint32_t bit = hash(word_at(text.data + at), SIEVE_BITS);

        if (set->sieve[bit / 64] >> bit % 64 & 1)
            break;
    }
    return at;
}

/* The first in the chain from `gram` that has these bytes, or 0. */
static inline uint32_t find_in_chain(const struct multi_search *set, uint32_t gram, uint32_t bytes)
{
    while (gram && set->grams[gram].bytes != bytes)
        gram = set->grams[gram].next;
    return gram;
}

static inline uint32_t first_gram(const struct multi_search *set, const char *text)
{
    uint32_t bytes = gram_at(text);

    return find_in_chain(set, set->buckets[hash(bytes, BUCKET_BITS)], bytes);
}

static inline uint32_t next_gram(const struct multi_search *set, const struct gram *gram)
{
    return find_in_chain(set, gram->next, gram->bytes);
}

/* Moves on to the next run of the text that some string holds, and one stride past it. */
static bool probe(const struct multi_search *set, struct search *search)
{
    struct slice text = search->text;
    size_t at = search->probe, stride = set->stride;
    uint32_t gram = 0;

    while (!gram && at + SEARCH_STRING_MIN <= text.length) {
        size_t end = text.length - SEARCH_STRING_MIN + 1;

        /* Hits come in clusters, so a block is looked up in full before each skip. */
        if (at + BLOCK < end)
            end = at + BLOCK;
        for (; !gram && at < end; at += stride)
            gram = first_gram(set, text.data + at);
        if (!gram && stride > 1)
            at = skip_strides(set, text, at);
        else if (!gram)
            at = set->prefilter ? prefilter_skip(set->prefilter, text, at)
                                : skip_blocks(set->buckets, text, at);
    }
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

        search->gram = next_gram(set, gram);
        if (gram->offset > at)
            continue;
        search->start = at - gram->offset;
        if (slice_starts_with(slice_skip(search->text, search->start), text_of(string)))
            return string;
    }
    return NULL;
}

static bool is_unfinished(const struct search_string *string, uint64_t owners, struct slice end)
{
    return (owners >> string->owner % 64 & 1) && end.length < string->length &&
           end.data[0] == string->text[0] && slice_starts_with(text_of(string), end);
}

/* An end of one or two bytes holds no run of three. */
static size_t short_overhang(const struct multi_search *set, uint64_t owners, struct slice text)
{
    for (size_t length = SEARCH_STRING_MIN - 1; length > 0; length--) {
        if (length > text.length || !set->is_first_byte[(uint8_t)text.data[text.length - length]])
            continue;
        for (size_t i = 0; i < set->count; i++)
            if (is_unfinished(&set->list[i], owners, slice_skip(text, text.length - length)))
                return length;
    }
    return 0;
}

size_t multi_search_overhang(const struct multi_search *set, uint64_t owners, struct slice text)
{
    size_t longest = 0;

    if (text.length >= set->longest)
        text = slice_skip(text, text.length - set->longest + 1);
    if (text.length < SEARCH_STRING_MIN)
        return short_overhang(set, owners, text);
    /* The strides are laid so that the last one ends with the text. */
    for (size_t at = (text.length - SEARCH_STRING_MIN) % set->stride;
         !longest && at + SEARCH_STRING_MIN <= text.length; at += set->stride) {
        for (uint32_t i = first_gram(set, text.data + at); i; i = next_gram(set, &set->grams[i])) {
            const struct gram *gram = &set->grams[i];

            if (gram->offset > at)
                continue;

            struct slice end = slice_skip(text, at - gram->offset);

            if (end.length > longest && is_unfinished(&set->list[gram->string], owners, end))
                longest = end.length;
        }
    }
    return longest ? longest : short_overhang(set, owners, text);
}

/* The method is known as Teddy. A byte shuffle is 32 look-ups in a table of 16 entries, so two of
 * them tell which groups of strings admit each of 32 bytes. A string may start where one group
 * admits all of the first bytes. With AVX-512, one shuffle is 64 look-ups in a table of 128. */
#include "secrets/prefilter.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

enum {
    ALPHABET = 64,      /* about how many different bytes a text has */
    SHORTEST_SKIP = 32, /* a filter that stops once in fewer bytes than this is no gain */
    EVERY_NIBBLE = 0xffff,
};

/* The share of all places in a text that the group admits, roughly. */
static double share_admitted(const struct prefilter_group *group)
{
    double share = 1;

    for (size_t i = 0; i < PREFILTER_WIDTH; i++) {
        int bytes = __builtin_popcount(group->low[i]) * __builtin_popcount(group->high[i]);

        share *= bytes < ALPHABET ? (double)bytes / ALPHABET : 1;
    }
    return share;
}

static struct prefilter_group with_string(struct prefilter_group group, struct slice string)
{
    for (size_t i = 0; i < PREFILTER_WIDTH; i++) {
        group.low[i] |= i < string.length ? 1U << ((uint8_t)string.data[i] & 15) : EVERY_NIBBLE;
        group.high[i] |= i < string.length ? 1U << ((uint8_t)string.data[i] >> 4) : EVERY_NIBBLE;
    }
    return group;
}

/* A group admits every mixture of its strings, so a string goes where it adds the fewest. */
static size_t choose_group(const struct prefilter *filter, struct slice string)
{
    size_t best = 0;
    double least = 2;

    for (size_t g = 0; g < PREFILTER_GROUPS; g++) {
        struct prefilter_group joined = with_string(filter->groups[g], string);
        double added = share_admitted(&joined) - share_admitted(&filter->groups[g]);

        if (added < least) {
            least = added;
            best = g;
        }
    }
    return best;
}

static bool has_wide_instructions(void)
{
#ifdef __x86_64__
    return __builtin_cpu_supports("avx512vbmi");
#else
    return false;
#endif
}

void prefilter_add(struct prefilter *filter, struct slice string)
{
    size_t g = choose_group(filter, string);
    struct prefilter_group *group = &filter->groups[g];

    *group = with_string(*group, string);
    for (size_t i = 0; i < PREFILTER_WIDTH; i++) {
        for (size_t nibble = 0; nibble < 16; nibble++) {
            filter->low[i][nibble] |= (uint8_t)((group->low[i] >> nibble & 1) << g);
            filter->high[i][nibble] |= (uint8_t)((group->high[i] >> nibble & 1) << g);
        }
        for (size_t byte = 0; byte <= UINT8_MAX; byte++)
            filter->whole[i][byte & 127] |= filter->low[i][byte & 15] & filter->high[i][byte >> 4];
    }
    filter->is_wide = has_wide_instructions();
}

#ifdef __x86_64__

static bool has_instructions(void)
{
    return __builtin_cpu_supports("avx2");
}

__attribute__((target("avx512bw,avx512vbmi"))) static size_t
skip_by_64(const struct prefilter *filter, struct slice text, size_t at)
{
    __m512i first[PREFILTER_WIDTH], second[PREFILTER_WIDTH];

#pragma GCC unroll 4
    for (size_t i = 0; i < PREFILTER_WIDTH; i++) {
        first[i] = _mm512_loadu_si512(filter->whole[i]);
        second[i] = _mm512_loadu_si512(filter->whole[i] + sizeof(__m512i));
    }
    for (; at + sizeof(__m512i) + PREFILTER_WIDTH - 1 <= text.length; at += sizeof(__m512i)) {
        __m512i groups = _mm512_set1_epi8(-1);

#pragma GCC unroll 4
        for (size_t i = 0; i < PREFILTER_WIDTH; i++)
            groups &= _mm512_permutex2var_epi8(first[i], _mm512_loadu_si512(text.data + at + i),
                                               second[i]);

        uint64_t admitted = _mm512_test_epi8_mask(groups, groups);

        if (admitted)
            return at + (size_t)__builtin_ctzll(admitted);
    }
    return at;
}

__attribute__((target("avx2"))) static size_t skip_by_32(const struct prefilter *filter,
                                                         struct slice text, size_t at)
{
    const __m256i nibble = _mm256_set1_epi8(15);
    __m256i low[PREFILTER_WIDTH], high[PREFILTER_WIDTH];

#pragma GCC unroll 4
    for (size_t i = 0; i < PREFILTER_WIDTH; i++) {
        low[i] = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)filter->low[i]));
        high[i] = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)filter->high[i]));
    }
    for (; at + sizeof(__m256i) + PREFILTER_WIDTH - 1 <= text.length; at += sizeof(__m256i)) {
        __m256i groups = _mm256_set1_epi8(-1);

#pragma GCC unroll 4
        for (size_t i = 0; i < PREFILTER_WIDTH; i++) {
            __m256i bytes = _mm256_loadu_si256((const void *)(text.data + at + i));

            groups &= _mm256_shuffle_epi8(low[i], bytes & nibble) &
                      _mm256_shuffle_epi8(high[i], _mm256_srli_epi16(bytes, 4) & nibble);
        }

        unsigned admitted =
            ~(unsigned)_mm256_movemask_epi8(_mm256_cmpeq_epi8(groups, _mm256_setzero_si256()));

        if (admitted)
            return at + (size_t)__builtin_ctz(admitted);
    }
    return at;
}

size_t prefilter_skip(const struct prefilter *filter, struct slice text, size_t at)
{
    return (filter->is_wide ? skip_by_64 : skip_by_32)(filter, text, at);
}

#else

static bool has_instructions(void)
{
    return false;
}

size_t prefilter_skip(const struct prefilter *filter, struct slice text, size_t at)
{
    (void)filter, (void)text;
    return at;
}

#endif

bool prefilter_is_usable(const struct prefilter *filter)
{
    double share = 0;

    for (size_t g = 0; g < PREFILTER_GROUPS; g++)
        share += share_admitted(&filter->groups[g]);
    return has_instructions() && share * SHORTEST_SKIP <= 1;
}

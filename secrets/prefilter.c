/* The method is known as Teddy. A byte shuffle is 32 look-ups in a table of 16 entries, so two of
 * them tell which groups of strings admit each of 32 bytes. A string may start where one group
 * admits all of the first bytes. */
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
    }
}

#ifdef __x86_64__

static bool has_instructions(void)
{
    return __builtin_cpu_supports("avx2");
}

__attribute__((target("avx2"))) size_t prefilter_skip(const struct prefilter *filter,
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

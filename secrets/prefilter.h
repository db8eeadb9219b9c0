/* Skips, 32 or 64 bytes at a time, the text where none of a few strings can start. It judges by
 * their first bytes, and so lets some other places through. */
#pragma once

#include "common/slice.h"

enum { PREFILTER_WIDTH = 4, PREFILTER_GROUPS = 8 };

/* A zeroed one has no strings. */
struct prefilter {
    /* For each of the first bytes, by its low and by its high four bits: bit g is set if a string
     * of group g has those bits there. */
    uint8_t low[PREFILTER_WIDTH][16], high[PREFILTER_WIDTH][16];
    /* The same by group: bit n is set if one of its strings has the value n there. */
    struct prefilter_group {
        uint16_t low[PREFILTER_WIDTH], high[PREFILTER_WIDTH];
    } groups[PREFILTER_GROUPS];
    /* The same by the low seven bits, for a processor that `is_wide`. */
    uint8_t whole[PREFILTER_WIDTH][128];
    bool is_wide;
};

void prefilter_add(struct prefilter *filter, struct slice string);

/* False if this processor lacks the instructions, or so many strings were added that little would
 * be skipped. */
bool prefilter_is_usable(const struct prefilter *filter);

/* Moves `at` forward, but past no start of a string. It stops short of the last few dozen bytes.
 * The filter must be usable. */
size_t prefilter_skip(const struct prefilter *filter, struct slice text, size_t at);

/* Looks for many fixed strings at once. Once sealed, a set is only read, so threads may share it.
 */
#pragma once

#include "common/slice.h"

enum { SEARCH_STRING_MIN = 3 };

struct search_string {
    char *text;
    size_t length;
    unsigned owner; /* the caller's own number for it */
};

/* A zeroed set is empty. */
struct multi_search {
    struct search_string *list;
    size_t count;

    struct gram *grams;
    uint16_t *buckets;
    uint64_t *sieve;             /* a bit for each hash that some run of three has */
    struct prefilter *prefilter; /* or NULL; the same is found without it */
    size_t stride, longest;
    bool is_first_byte[UINT8_MAX + 1];
};

/* Copies `text`, unless this owner has it already. A set takes up to UINT16_MAX. */
void multi_search_add(struct multi_search *set, struct slice text, unsigned owner);
/* Builds the index. Nothing may be added afterwards. */
void multi_search_seal(struct multi_search *set);
void multi_search_free(struct multi_search *set);

/* Set `text` and zero the rest. */
struct search {
    struct slice text;
    size_t start; /* of the string last found */

    size_t probe;
    uint32_t gram;
};

/* The next occurrence of any string, overlapping ones included, in no exact order; NULL at the end.
 */
const struct search_string *multi_search_next(const struct multi_search *set,
                                              struct search *search);

/* The length of the longest end of `text` that more bytes could turn into a string. A string counts
 * if `owners` has the bit of its owner, modulo 64. */
size_t multi_search_overhang(const struct multi_search *set, uint64_t owners, struct slice text);

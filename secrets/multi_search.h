/* Looks for many fixed strings at once. Once sealed, a set is only read, so threads may share it.
 */
#pragma once

#include "common/slice.h"

enum { NEEDLE_SHORTEST = 3 };

struct needle {
    char *text;
    size_t length;
    unsigned owner; /* the caller's own number for it */
};

/* A zeroed set is empty. */
struct needles {
    struct needle *list;
    size_t count;

    struct gram *grams;
    uint16_t *buckets;
    size_t stride;
};

/* Copies `text`, unless this owner has it already. A set takes up to UINT16_MAX. */
void needles_add(struct needles *set, struct slice text, unsigned owner);
/* Builds the index. Nothing may be added afterwards. */
void needles_seal(struct needles *set);
void needles_free(struct needles *set);

/* Set `text` and zero the rest. */
struct search {
    struct slice text;
    size_t start; /* of the needle last found */

    size_t probe;
    uint32_t gram;
};

/* The next occurrence of any needle, overlapping ones included, in no exact order; NULL at the end.
 */
const struct needle *needles_next(const struct needles *set, struct search *search);

/* The length of the longest end of `text` that more bytes could turn into `needle`. */
size_t needle_overhang(const struct needle *needle, struct slice text);

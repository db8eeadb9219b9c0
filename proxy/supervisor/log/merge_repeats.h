/* Merges a flood of denials or lookups from one sandbox into counted records. Each sandbox has an
 * allowance that ordinary use never reaches; beyond it, its denials make about one record a second.
 */
#pragma once

#include "log/record.h"

enum {
    FLOOD_ALLOWANCE = 5000, /* records; it grows back by one a second */
    FLOOD_GROUPS_MAX = 16,  /* destinations that are counted by name at one time */
};

typedef void merge_repeats_emit(void *context, const struct record *record);

struct merge_repeats *merge_repeats_new(merge_repeats_emit *emit, void *context);
void merge_repeats_free(struct merge_repeats *flood);

/* True if the record has been counted, and must not be written. Times are on the steady clock. */
bool merge_repeats_absorb(struct merge_repeats *flood, const struct record *record, int64_t now_ms);

/* Emits the counts that the allowances cover, or all if `everything`. True if some remain. */
bool merge_repeats_release(struct merge_repeats *flood, int64_t now_ms, bool everything);

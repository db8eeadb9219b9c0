/* Merges one sandbox's flood of denials, lookups or attempts that moved nothing into counted
 * records. Each sandbox has an allowance that ordinary use never reaches; beyond it, they make
 * about one record a second. */
#pragma once

#include "log/record.h"

enum {
    FLOOD_ALLOWANCE = 5000, /* records; it grows back by one a second */
    FLOOD_GROUPS_MAX = 16,  /* destinations that are counted by name at one time */
};

typedef void merge_repeats_emit(void *context, const struct record *record);

struct merge_repeats *merge_repeats_new(merge_repeats_emit *emit, void *context);
void merge_repeats_free(struct merge_repeats *flood);

/* True if the record has been counted, and must not be written. With `at_once` that needs no spent
 * allowance. Times are on the steady clock. */
bool merge_repeats_absorb(struct merge_repeats *flood, const struct record *record, bool at_once,
                          int64_t now_ms);
/* Whether the record's sandbox has spent its allowance. */
bool merge_repeats_is_merging(struct merge_repeats *flood, const struct record *record,
                              int64_t now_ms);

/* Emits the counts that the allowances cover, or all if `everything`. True if some remain. */
bool merge_repeats_release(struct merge_repeats *flood, int64_t now_ms, bool everything);
/* Drops the allowances of a sandbox that is gone, once its counts have been released. */
void merge_repeats_forget(struct merge_repeats *flood, const char *sandbox);

/* Merges records of allowed traffic that differ only in their connection, bytes and time. The first
 * of its kind is always written whole, so the log loses no host, method or path, and the count that
 * follows takes no more room than that did. */
#pragma once

#include "common/table.h"
#include "proxy/supervisor/log/merge_repeats.h"

enum { IDENTICAL_BYTES_MAX = 16 * 1024 * 1024 }; /* of the records that are remembered */

/* Set the first two members and zero the rest. */
struct merge_identical {
    merge_repeats_emit *emit;
    void *context;

    struct table groups;
    size_t size;
    struct buffer key;
};

/* True if the record has been counted, and must not be written. */
bool merge_identical_absorb(struct merge_identical *merger, const struct record *record);

/* Emits every count, and forgets the records and frees their memory. */
void merge_identical_release(struct merge_identical *merger);

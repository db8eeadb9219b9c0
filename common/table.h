/* A hash table from byte strings to pointers, keyed at random so that a peer cannot make it slow.
 * It borrows its keys, which usually live inside their values. A zeroed table is empty. */
#pragma once

#include "common/slice.h"

struct table {
    struct table_slot *slots;
    size_t count, capacity;
};

void *table_get(const struct table *table, struct slice key);
/* Returns the value that was replaced, if any. `value` is not NULL. */
void *table_put(struct table *table, struct slice key, void *value);
void *table_remove(struct table *table, struct slice key);

/* The next value from `*cursor`, which starts at 0; NULL at the end. No changes in between. */
void *table_next(const struct table *table, size_t *cursor);

/* Calls `free_value`, if given, for each value, and leaves the table empty. */
void table_free(struct table *table, void (*free_value)(void *));

/* The hash that tables use, which a peer cannot predict. */
uint32_t table_hash(struct slice key);

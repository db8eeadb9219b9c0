/* Counts each attempt once. A `connect` record stands for an attempt only until a request follows
 * on its connection, so the count that it went into is kept at hand, to take it back. */
#pragma once

#include "common/table.h"

enum { PAIRING_MAX = 100000 }; /* open connections; beyond it, all stay counted */

/* A zeroed one is ready. */
struct attempt_count {
    struct table open;
};

/* Adds one to `*count`, which must stay where it is, on behalf of this connection. With `count`
 * NULL, only forgets the connection, so that what it added stays. */
void attempt_count_count(struct attempt_count *pairing, uint64_t conn, uint64_t *count);
/* Takes back what the connection added. False if there is nothing. */
bool attempt_count_take_back(struct attempt_count *pairing, uint64_t conn);
void attempt_count_free(struct attempt_count *pairing);

/* Which sandboxes a record's sandbox extends, read from the state directory and remembered. */
#pragma once

#include "common/store/sandbox.h"
#include "common/table.h"

struct ancestors {
    char names[SANDBOX_DEPTH_MAX][SANDBOX_NAME_MAX + 1]; /* its own first */
    size_t count;
    const char *lasting; /* the first of them that is not temporary; NULL if it is unknown */
    uint64_t changes;    /* those of the set, when it was read */
};

struct ancestor_cache {
    const struct state *state;
    struct table known;
    uint64_t changes;
};

/* Valid until the next call. A sandbox that has gone keeps the ancestors that it had, since its
 * last records come after that. */
const struct ancestors *ancestors_of(struct ancestor_cache *ancestor_cache, struct slice sandbox);
bool ancestors_includes(const struct ancestors *ancestors, const char *sandbox);

/* The sandbox that a run was made from; empty for any other. */
struct slice ancestors_run_of(const struct ancestors *ancestors);

/* For when sandboxes may have changed. */
void ancestor_cache_invalidate(struct ancestor_cache *ancestor_cache);
void ancestor_cache_free(struct ancestor_cache *ancestor_cache);

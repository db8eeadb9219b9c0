/* Which sandboxes a record's sandbox extends, read from the state directory and remembered. */
#pragma once

#include "common/store/sandbox.h"
#include "common/table.h"
#include "log/attribution.h"

/* How many removed sandboxes are remembered, for their last records. */
enum { REMOVED_KEPT = 64 };

struct ancestors {
    char names[SANDBOX_DEPTH_MAX][SANDBOX_NAME_MAX + 1]; /* its own first */
    size_t count;
    const char *lasting; /* the first of them that is not temporary; NULL if it is unknown */
    struct attribution attribution;
    bool removed;
    uint64_t changes; /* those of the set, when it was read */
};

struct ancestor_cache {
    const struct state *state;
    struct table known;
    char removed[REMOVED_KEPT][SANDBOX_NAME_MAX + 1];
    size_t removals;
    uint64_t changes;
};

/* Valid until the next call. A sandbox that has gone keeps the ancestors that it had, since its
 * last records come after that. */
const struct ancestors *ancestors_of(struct ancestor_cache *ancestor_cache, struct slice sandbox);
bool ancestors_includes(const struct ancestors *ancestors, const char *sandbox);

/* The sandbox that a run was made from; empty for any other. */
struct slice ancestors_run_of(const struct ancestors *ancestors);

/* Marks the sandbox as removed, and forgets one that was removed long before. */
void ancestor_cache_remove(struct ancestor_cache *ancestor_cache, const char *sandbox);

/* For when sandboxes may have changed. */
void ancestor_cache_invalidate(struct ancestor_cache *ancestor_cache);
void ancestor_cache_free(struct ancestor_cache *ancestor_cache);

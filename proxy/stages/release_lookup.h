/* Learns a package's releases for a stage: from the cache, from another request's fetch of its
 * index, or by a fetch of its own. */
#pragma once

#include "proxy/core/fetch.h"
#include "proxy/sandbox/release_cache.h"
#include "rules/package_rules.h"

/* Embedded, zeroed, in the stage. */
struct release_lookup {
    const struct cached_index *found; /* NULL until it is done */

    /* The rest is private. */
    struct stage *stage;
    struct release_query query;
    struct destination to;
    bool tls;
    struct buffer path;
    struct fetch fetch;
    struct timer timer;
    int64_t deadline_ms;
};

/* For a stage's `head`. While this gives STAGE_WAIT, the stage does too, and calls it again. */
enum stage_result release_lookup_step(struct release_lookup *lookup, struct stage *stage,
                                      const struct package_rules *rules);
/* Gives the cache the releases of the index that the stage's own exchange asked for. */
void release_lookup_share(struct release_lookup *lookup, struct stage *stage,
                          const struct package_rules *rules, struct releases *releases);
void release_lookup_free(struct release_lookup *lookup);

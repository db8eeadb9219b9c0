/* The releases that packages' indexes listed a short while ago. One cache of bounded size serves
 * all workers. The caller's keys tell sandboxes apart. */
#pragma once

#include "api/package_index.h"

/* Never changes once it is in the cache. */
struct cached_index {
    struct releases releases;
    char *failure; /* why there are none, or NULL */
};

/* What one request wants to know. Zero it, and set the key. */
struct release_query {
    struct buffer key;
    uint64_t began; /* private */
    bool has_claim;
};

/* Returns an index that lists `release`, if that is not empty, or one that was learnt since the
 * query's first call. Otherwise it returns NULL, and the query gets the claim to fetch the index,
 * unless another has that: then call again later. */
const struct cached_index *release_cache_get(struct release_query *query, struct slice release);
/* Takes over `releases`, which are sorted, and ends the query's claim if it has one. */
const struct cached_index *release_cache_put(struct release_query *query, struct releases *releases,
                                             const char *failure);
/* For what either returned. Harmless on NULL. */
void release_cache_drop(const struct cached_index *index);
void release_query_free(struct release_query *query);

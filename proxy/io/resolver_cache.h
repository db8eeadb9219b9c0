/* The resolver's recent answers, until they expire or more recently used ones crowd them out. */
#pragma once

#include "common/table.h"
#include "proxy/io/resolver.h"

enum { RESOLVER_CACHE_MAX = 4096 };

struct resolution {
    struct address addresses[LOOKUP_ADDRESSES_MAX];
    size_t count;
    const char *error; /* static text, if `count` is 0 */
};

struct resolver_cache {
    struct table by_name;
    TAILQ_HEAD(, cached_name) by_use; /* the least recently used first */
};

void resolver_cache_init(struct resolver_cache *cache);
void resolver_cache_clear(struct resolver_cache *cache);

/* NULL if there is none that is fresh. Valid until the next call on this cache. */
const struct resolution *resolver_cache_get(struct resolver_cache *cache, struct slice name,
                                            int64_t now_ms);
void resolver_cache_put(struct resolver_cache *cache, struct slice name,
                        const struct resolution *resolution, int64_t expiry_ms);

#include "proxy/io/resolver_cache.h"

#include <stdlib.h>

struct cached_name {
    TAILQ_ENTRY(cached_name) link;
    struct resolution resolution;
    int64_t expiry_ms;
    size_t length;
    char name[];
};

void resolver_cache_init(struct resolver_cache *cache)
{
    cache->by_name = (struct table){0};
    TAILQ_INIT(&cache->by_use);
}

void resolver_cache_clear(struct resolver_cache *cache)
{
    table_free(&cache->by_name, free);
    TAILQ_INIT(&cache->by_use);
}

static void forget(struct resolver_cache *cache, struct cached_name *entry)
{
    table_remove(&cache->by_name, (struct slice){entry->name, entry->length});
    TAILQ_REMOVE(&cache->by_use, entry, link);
    free(entry);
}

const struct resolution *resolver_cache_get(struct resolver_cache *cache, struct slice name,
                                            int64_t now_ms)
{
    struct cached_name *entry = table_get(&cache->by_name, name);

    if (!entry)
        return NULL;
    if (now_ms >= entry->expiry_ms) {
        forget(cache, entry);
        return NULL;
    }
    TAILQ_REMOVE(&cache->by_use, entry, link);
    TAILQ_INSERT_TAIL(&cache->by_use, entry, link);
    return &entry->resolution;
}

void resolver_cache_put(struct resolver_cache *cache, struct slice name,
                        const struct resolution *resolution, int64_t expiry_ms)
{
    struct cached_name *entry = table_get(&cache->by_name, name);

    if (entry)
        forget(cache, entry);
    else if (cache->by_name.count == RESOLVER_CACHE_MAX)
        forget(cache, TAILQ_FIRST(&cache->by_use));

    entry = xmalloc(sizeof(*entry) + name.length);
    entry->resolution = *resolution;
    entry->expiry_ms = expiry_ms;
    entry->length = name.length;
    memcpy(entry->name, name.data, name.length);
    table_put(&cache->by_name, (struct slice){entry->name, entry->length}, entry);
    TAILQ_INSERT_TAIL(&cache->by_use, entry, link);
}

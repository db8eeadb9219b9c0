#include "proxy/sandbox/release_cache.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "common/clock.h"
#include "common/table.h"

enum { CACHE_BYTES_MAX = 32 << 20, LIFE_MS = 10 * 60 * 1000, ENTRY_OVERHEAD = 1024 };

struct entry {
    struct cached_index index;
    char *key;
    size_t size, holders;
    uint64_t learnt; /* on the clock of `ticks` */
    int64_t expires_ms;
    TAILQ_ENTRY(entry) link;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct table entries, claims;
static TAILQ_HEAD(, entry) oldest_first = TAILQ_HEAD_INITIALIZER(oldest_first);
static size_t total_size;
static uint64_t ticks;

static void drop(struct entry *entry)
{
    if (--entry->holders)
        return;
    releases_free(&entry->index.releases);
    free(entry->index.failure);
    free(entry->key);
    free(entry);
}

static void evict(struct entry *entry)
{
    table_remove(&entries, slice_of(entry->key));
    TAILQ_REMOVE(&oldest_first, entry, link);
    total_size -= entry->size;
    drop(entry);
}

static void make_room(size_t size)
{
    int64_t now_ms = clock_boot_ms();

    for (struct entry *entry = TAILQ_FIRST(&oldest_first), *next;
         entry && (entry->expires_ms <= now_ms || (size && total_size + size > CACHE_BYTES_MAX));
         entry = next) {
        next = TAILQ_NEXT(entry, link);
        evict(entry);
    }
}

static void end_claim(struct release_query *query)
{
    if (query->has_claim)
        table_remove(&claims, buffer_slice(&query->key));
    query->has_claim = false;
}

static bool answers(const struct entry *entry, const struct release_query *query,
                    struct slice release)
{
    return entry->learnt > query->began ||
           (!entry->index.failure &&
            (!release.length || releases_find(&entry->index.releases, release, &(int64_t){0})));
}

const struct cached_index *release_cache_get(struct release_query *query, struct slice release)
{
    struct slice key = buffer_slice(&query->key);

    pthread_mutex_lock(&lock);
    make_room(0);
    if (!query->began)
        query->began = ++ticks;

    struct entry *entry = table_get(&entries, key);

    if (entry && answers(entry, query, release))
        entry->holders++;
    else
        entry = NULL;
    if (!entry && !table_get(&claims, key)) {
        table_put(&claims, key, query);
        query->has_claim = true;
    }
    pthread_mutex_unlock(&lock);
    return entry ? &entry->index : NULL;
}

const struct cached_index *release_cache_put(struct release_query *query, struct releases *releases,
                                             const char *failure)
{
    struct slice key = buffer_slice(&query->key);
    struct entry *entry = xmalloc(sizeof(*entry)), *old;

    *entry = (struct entry){
        .index = {*releases, failure ? xstrdup(failure) : NULL},
        .key = slice_dup(key),
        .size = ENTRY_OVERHEAD + key.length + releases_size(releases),
        .holders = 1,
        .expires_ms = clock_boot_ms() + LIFE_MS,
    };
    *releases = (struct releases){0};
    pthread_mutex_lock(&lock);
    end_claim(query);
    if ((old = table_get(&entries, key)))
        evict(old);
    if (entry->size <= CACHE_BYTES_MAX) {
        make_room(entry->size);
        entry->learnt = ++ticks;
        entry->holders++;
        total_size += entry->size;
        table_put(&entries, slice_of(entry->key), entry);
        TAILQ_INSERT_TAIL(&oldest_first, entry, link);
    }
    pthread_mutex_unlock(&lock);
    return &entry->index;
}

void release_cache_drop(const struct cached_index *index)
{
    if (!index)
        return;
    pthread_mutex_lock(&lock);
    drop(CONTAINER_OF(index, struct entry, index));
    pthread_mutex_unlock(&lock);
}

void release_query_free(struct release_query *query)
{
    if (query->has_claim) {
        pthread_mutex_lock(&lock);
        end_claim(query);
        pthread_mutex_unlock(&lock);
    }
    buffer_free(&query->key);
    query->began = 0;
}

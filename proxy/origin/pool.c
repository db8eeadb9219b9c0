#include "proxy/origin/pool.h"

#include <stdlib.h>

#include "proxy/io/tls_context.h"
#include "proxy/origin/pool_bucket.h"

enum { UNUSED_SITES_MAX = 1024, HTTP1_DEMAND_MS = 3600000 };

static struct slice key_bytes(const struct pool_bucket_key *key, size_t size)
{
    return (struct slice){(const char *)key, size};
}

/* Without TLS there is nothing to negotiate with, and the origin gets what the client spoke. */
static enum alpn protocols_for(const struct exchange *exchange)
{
    if (exchange->request.websocket)
        return exchange->tls ? ALPN_HTTP1 : ALPN_NONE;
    if (exchange->needs_http1 || exchange->flow.client->signed_in)
        return ALPN_HTTP1;
    if (exchange->tls)
        return ALPN_EITHER;
    return exchange->request.version == HTTP_2 ? ALPN_H2 : ALPN_HTTP1;
}

static size_t make_key(struct pool_bucket_key *key, struct exchange *exchange)
{
    const struct destination *destination = &exchange->flow.destination;
    struct client *client = exchange->flow.client;

    client->signed_in |= http_signs_in_connection(&exchange->request);
    memset(key, 0, offsetof(struct pool_bucket_key, host));
    key->sandbox_id = client->sandbox->id;
    key->client_id = client->signed_in ? client->id : 0;
    key->port = destination->port;
    key->tls = exchange->tls;
    key->offer = (uint8_t)protocols_for(exchange);
    if (exchange->flow.verdict.dial_given)
        key->given = destination->given;
    memcpy(key->host, destination->host.text, destination->host.length);
    return offsetof(struct pool_bucket_key, host) + destination->host.length;
}

struct pool_bucket *pool_bucket_hold(struct pool *pool, struct exchange *exchange)
{
    struct pool_bucket_key key;
    size_t size = make_key(&key, exchange);
    struct pool_bucket *bucket = table_get(&pool->buckets, key_bytes(&key, size));

    /* The demand may be for some paths only, and gRPC has no other version. */
    if (bucket && bucket->http1_until_ms > loop_now_ms(pool->worker->loop) &&
        !http_is_grpc(&exchange->request)) {
        exchange->needs_http1 = true;
        size = make_key(&key, exchange);
        bucket = table_get(&pool->buckets, key_bytes(&key, size));
    }
    if (!bucket) {
        bucket = xcalloc(1, sizeof(*bucket));
        bucket->pool = pool;
        bucket->key_size = size;
        bucket->dials_freely = key.offer != ALPN_EITHER && key.offer != ALPN_H2;
        memcpy(&bucket->key, &key, size);
        TAILQ_INIT(&bucket->offered);
        TAILQ_INIT(&bucket->followers);
        table_put(&pool->buckets, key_bytes(&bucket->key, size), bucket);
    } else if (bucket->users == 0) {
        TAILQ_REMOVE(&pool->unused, bucket, unused_link);
        pool->unused_count--;
    }
    bucket->share = exchange->flow.share;
    bucket->users++;
    return bucket;
}

static void free_unused(struct pool_bucket *bucket)
{
    struct pool *pool = bucket->pool;

    TAILQ_REMOVE(&pool->unused, bucket, unused_link);
    pool->unused_count--;
    table_remove(&pool->buckets, key_bytes(&bucket->key, bucket->key_size));
    SSL_SESSION_free(bucket->session);
    free(bucket);
}

void pool_bucket_drop(struct pool_bucket *bucket)
{
    struct pool *pool = bucket->pool;
    bool remembers = bucket->session || bucket->http1_until_ms;

    if (--bucket->users)
        return;
    TAILQ_INSERT_TAIL(&pool->unused, bucket, unused_link);
    if (++pool->unused_count > UNUSED_SITES_MAX || !remembers)
        free_unused(remembers ? TAILQ_FIRST(&pool->unused) : bucket);
}

static void set_offered(struct origin *origin, bool offered)
{
    if (offered && !origin->offered)
        TAILQ_INSERT_HEAD(&origin->bucket->offered, origin, bucket_link);
    else if (!offered && origin->offered)
        TAILQ_REMOVE(&origin->bucket->offered, origin, bucket_link);
    origin->offered = offered;
}

static void stop_resting(struct origin *origin)
{
    struct pool *pool = origin->bucket->pool;

    if (origin->idle) {
        TAILQ_REMOVE(&pool->idle, origin, idle_link);
        pool->idle_count--;
    }
    origin->idle = false;
}

static void lend(struct origin *origin, struct exchange *exchange)
{
    stop_resting(origin);
    set_offered(origin, origin->ops->multiplexes);
    exchange_attach(exchange, origin->ops->lend(origin), &origin->address);
}

static bool is_retired(const struct origin *origin)
{
    return origin->generation != origin->bucket->pool->generation;
}

bool pool_bucket_lend(struct pool_bucket *bucket, struct exchange *exchange)
{
    struct origin *origin;
    struct verdict verdict;
    struct refusal refusal;

    TAILQ_FOREACH (origin, &bucket->offered, bucket_link) {
        /* The rules may have changed since it was dialled, or differ for this request. */
        if (!is_retired(origin) && origin->ops->has_room(origin, exchange) &&
            (!origin->address.family ||
             flow_may_reach(&exchange->flow, &origin->address, &verdict, &refusal))) {
            origin->reused = true;
            lend(origin, exchange);
            return true;
        }
    }
    return false;
}

static void on_idle_too_long(struct timer *timer)
{
    struct origin *origin = CONTAINER_OF(timer, struct origin, timer);

    if (origin->idle)
        origin->ops->close(origin);
}

void pool_bucket_add(struct pool_bucket *bucket, struct origin *origin, struct exchange *exchange)
{
    bucket->users++;
    origin->bucket = bucket;
    origin->generation = bucket->pool->generation;
    origin->address = exchange->flow.address;
    timer_init(&origin->timer, bucket->pool->worker->loop, on_idle_too_long);
    lend(origin, exchange);
}

void pool_rest(struct origin *origin)
{
    struct pool *pool = origin->bucket->pool;
    const struct settings *settings = pool->worker->settings;

    if (origin->idle)
        return;
    origin->idle = true;
    TAILQ_INSERT_TAIL(&pool->idle, origin, idle_link);
    set_offered(origin, true);
    timer_set(&origin->timer, settings->timeouts.pool_idle_ms);
    if (++pool->idle_count > settings->limits.pooled_connections)
        TAILQ_FIRST(&pool->idle)->ops->close(TAILQ_FIRST(&pool->idle));
    else if (is_retired(origin) || !share_has_plenty(origin->bucket->share, RESOURCE_DESCRIPTORS))
        origin->ops->close(origin);
}

void pool_forget(struct origin *origin)
{
    stop_resting(origin);
    set_offered(origin, false);
    timer_stop(&origin->timer);
    pool_bucket_drop(origin->bucket);
}

void pool_require_http1(struct origin *origin)
{
    struct pool_bucket *bucket = origin->bucket;

    bucket->http1_until_ms = loop_now_ms(bucket->pool->worker->loop) + HTTP1_DEMAND_MS;
}

static bool is_live(const struct pool_bucket *bucket)
{
    const struct sandbox *sandbox =
        snapshot_sandbox(bucket->pool->worker->snapshot, bucket->key.sandbox_id);

    return sandbox && !sandbox->paused_by;
}

static void close_idle(struct pool *pool, bool all)
{
    for (struct origin *origin = TAILQ_FIRST(&pool->idle), *next; origin; origin = next) {
        next = TAILQ_NEXT(origin, idle_link);
        if (all || !is_live(origin->bucket))
            origin->ops->close(origin);
    }
}

static void forget_unused(struct pool *pool, bool all)
{
    for (struct pool_bucket *bucket = TAILQ_FIRST(&pool->unused), *next; bucket; bucket = next) {
        next = TAILQ_NEXT(bucket, unused_link);
        if (all || !is_live(bucket))
            free_unused(bucket);
    }
}

void pool_review(struct pool *pool)
{
    close_idle(pool, false);
    forget_unused(pool, false);
}

void pool_retire_all(struct pool *pool)
{
    pool->generation++;
    close_idle(pool, true);
}

size_t pool_idle_count(const struct pool *pool)
{
    return pool->idle_count;
}

struct pool *pool_new(struct worker *worker)
{
    struct pool *pool = xcalloc(1, sizeof(*pool));

    pool->worker = worker;
    TAILQ_INIT(&pool->unused);
    TAILQ_INIT(&pool->idle);
    return pool;
}

static void close_all(struct pool *pool)
{
    struct pool_bucket *bucket;

    /* Closing a connection may free its bucket, and so change the table. */
    for (size_t cursor = 0; (bucket = table_next(&pool->buckets, &cursor));) {
        struct origin *origin = TAILQ_FIRST(&bucket->offered);

        if (origin) {
            origin->ops->close(origin);
            cursor = 0;
        }
    }
}

void pool_free(struct pool *pool)
{
    close_idle(pool, true);
    close_all(pool);
    forget_unused(pool, true);
    table_free(&pool->buckets, NULL);
    free(pool);
}

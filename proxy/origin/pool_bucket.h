/* The pool's insides. A bucket is everything that makes two connections interchangeable. */
#pragma once

#include "common/table.h"
#include "proxy/origin/origin.h"

/* Compared bytewise, up to the end of the host. */
struct pool_bucket_key {
    uint64_t sandbox_id;
    uint64_t client_id; /* 0 unless the connections are signed in for one client */
    uint16_t port;
    uint8_t tls, offer;
    struct address given;
    char host[HOST_MAX];
};

struct pool_bucket {
    struct pool *pool;
    struct share *share; /* valid while it has users */
    struct pool_bucket_key key;
    size_t key_size;
    size_t users;                 /* connections, and exchanges that wait for one */
    TAILQ_HEAD(, origin) offered; /* those that may take an exchange, last used first */
    SSL_SESSION *session;
    int64_t http1_until_ms; /* if the origin has demanded HTTP/1.1 */

    /* Until a bucket is known to need a connection for each request, one is dialled at a time. */
    bool dials_freely;
    struct connection_waiter *leader;
    TAILQ_HEAD(, connection_waiter) followers;

    TAILQ_ENTRY(pool_bucket) unused_link;
};

struct pool {
    struct worker *worker;
    struct table buckets;
    TAILQ_HEAD(, pool_bucket) unused; /* kept for what they remember, oldest first */
    TAILQ_HEAD(, origin) idle;        /* oldest first */
    size_t unused_count, idle_count;
    unsigned generation;
};

/* The bucket of an exchange, with one more user. */
struct pool_bucket *pool_bucket_hold(struct pool *pool, struct exchange *exchange);
void pool_bucket_drop(struct pool_bucket *bucket);

/* Gives the exchange a connection that is already open, if one will do. */
bool pool_bucket_lend(struct pool_bucket *bucket, struct exchange *exchange);
/* Adds a new connection, and gives it to the exchange for which it was dialled. */
void pool_bucket_add(struct pool_bucket *bucket, struct origin *origin, struct exchange *exchange);

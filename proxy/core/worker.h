/* What every connection on one thread shares. */
#pragma once

#include "proxy/io/resolver.h"
#include "proxy/sandbox/leaf_cache.h"
#include "proxy/sandbox/log_queue.h"
#include "proxy/sandbox/settings.h"
#include "proxy/sandbox/snapshot.h"

struct exchange;

struct worker {
    struct loop *loop;
    struct io *io;
    const struct tls *tls;
    const struct settings *settings;
    const struct snapshot *snapshot;
    struct log_queue *log_queue;
    struct resolver *resolver;
    struct leaf_cache *leaf_cache;

    /* The origin layer stands above this one, so it is reached through a pointer. It gives the
     * exchange an origin leg by exchange_attach(), or fails it. */
    void (*find_origin)(struct exchange *exchange);
    struct pool *pool;

    TAILQ_HEAD(, client) clients;
    size_t client_count, exchange_count, tunnel_count;
};

/* What every connection on one thread shares. */
#pragma once

#include "proxy/io/resolver.h"
#include "proxy/sandbox/leaf_cache.h"
#include "proxy/sandbox/log_queue.h"
#include "proxy/sandbox/shares.h"

struct exchange;
struct stage_ops;

struct worker {
    struct loop *loop;
    struct io *io;
    const struct tls *tls;
    const struct settings *settings;
    const struct snapshot *snapshot;
    struct share_table *shares;
    struct log_queue *log_queue;
    struct capture_queue *capture_queue; /* or NULL */
    struct resolver *resolver;
    struct leaf_cache *leaf_cache;
    struct secret_requests *secret_requests;

    /* The stages and the origin layer stand above this one, so they are reached through pointers.
     */
    const struct stage_ops *const *stages; /* in a request's order, with NULL at the end */
    /* Gives the exchange an origin leg by exchange_attach(), or fails it. */
    void (*find_origin)(struct exchange *exchange);
    struct pool *pool;

    TAILQ_HEAD(clients, client) clients, unidentified; /* with a sandbox, and without */
    size_t client_count, exchange_count, tunnel_count;
};

/* Logs what `sandbox`, which may be NULL, did, with its secrets masked. With `ahead` it returns the
 * ticket of log_queue_emit_ahead(). */
uint64_t worker_log(struct worker *worker, const struct sandbox *sandbox,
                    const struct record *record, bool ahead);

/* Finds an exchange its connection: one from the pool, one that another exchange is dialling and
 * may share, or a new one. Meanwhile a waiter stands in as the exchange's origin leg. */
#include "proxy/origin/pool.h"

#include <stdlib.h>

#include "proxy/core/dial.h"
#include "proxy/origin/pool_bucket.h"

/* The first request on an HTTP/2 connection finds out whether the origin demands HTTP/1.1. */
enum { FIRST_REWIND_MAX = 2 * 1024 * 1024 };

struct connection_waiter {
    struct leg leg;
    struct pool_bucket *bucket;
    struct dialer *dialer;
    bool follows;
    struct task retry;
    TAILQ_ENTRY(connection_waiter) link;
};

static void stop_following(struct connection_waiter *waiter)
{
    if (waiter->follows)
        TAILQ_REMOVE(&waiter->bucket->followers, waiter, link);
    waiter->follows = false;
}

static void waiter_free(struct connection_waiter *waiter)
{
    struct pool_bucket *bucket = waiter->bucket;
    struct loop *loop = bucket->pool->worker->loop;

    dial_cancel(waiter->dialer);
    stop_following(waiter);
    loop_cancel(loop, &waiter->retry);
    if (bucket->leader == waiter) {
        bucket->leader = NULL;
        for (struct connection_waiter *follower; (follower = TAILQ_FIRST(&bucket->followers));) {
            stop_following(follower);
            loop_defer(loop, &follower->retry);
        }
    }
    pool_bucket_drop(bucket);
    free(waiter);
}

static void release(struct leg *leg, enum ending ending)
{
    (void)ending;
    waiter_free(CONTAINER_OF(leg, struct connection_waiter, leg));
}

static void on_dialled(void *owner, const struct dial_result *result)
{
    struct connection_waiter *waiter = owner;
    struct pool_bucket *bucket = waiter->bucket;
    struct worker *worker = bucket->pool->worker;
    bool h2 = result && (bucket->key.tls ? result->stream->chose_h2 : bucket->key.offer == ALPN_H2);

    waiter->dialer = NULL;
    /* After a failure too, so that those who waited do not fail one after another. */
    bucket->dials_freely = !h2;
    if (!result)
        return;
    if (h2)
        flow_keep_upload(waiter->leg.flow, FIRST_REWIND_MAX);
    pool_bucket_add(bucket,
                    h2 ? h2_origin_new(worker, result->stream)
                       : h1_origin_new(worker, result->stream, result->forwarding),
                    exchange_of(&waiter->leg));
    waiter_free(waiter);
}

static void dial_or_follow(struct connection_waiter *waiter, struct exchange *exchange)
{
    struct pool_bucket *bucket = waiter->bucket;
    struct dial_order order = {
        .tls = bucket->key.tls,
        .offer = bucket->key.offer,
        .session = &bucket->session,
        .may_forward = !bucket->key.tls && bucket->key.offer == ALPN_HTTP1,
        .done = on_dialled,
        .owner = waiter,
    };

    if (bucket->leader && !bucket->dials_freely && !exchange->needs_fresh_connection) {
        TAILQ_INSERT_TAIL(&bucket->followers, waiter, link);
        waiter->follows = true;
        return;
    }
    if (!bucket->leader)
        bucket->leader = waiter;
    waiter->dialer = dial_start(&exchange->flow, &order);
}

static bool take_from_pool(struct pool_bucket *bucket, struct exchange *exchange)
{
    return !exchange->needs_fresh_connection && pool_bucket_lend(bucket, exchange);
}

static void on_retry(struct task *task)
{
    struct connection_waiter *waiter = CONTAINER_OF(task, struct connection_waiter, retry);
    struct exchange *exchange = exchange_of(&waiter->leg);

    if (exchange->flow.closed)
        return;
    if (take_from_pool(waiter->bucket, exchange))
        waiter_free(waiter);
    else
        dial_or_follow(waiter, exchange);
}

void pool_find_origin(struct exchange *exchange)
{
    static const struct leg_ops ops = {.release = release};
    struct pool_bucket *bucket = pool_bucket_hold(exchange->flow.worker->pool, exchange);

    if (take_from_pool(bucket, exchange)) {
        pool_bucket_drop(bucket);
        return;
    }

    struct connection_waiter *waiter = xcalloc(1, sizeof(*waiter));

    waiter->leg.ops = &ops;
    waiter->bucket = bucket;
    waiter->retry.run = on_retry;
    flow_join(&exchange->flow, DOWNLOAD, &waiter->leg);
    /* An exchange that ended in the same read gives its connection back before this runs. */
    loop_defer(exchange->flow.worker->loop, &waiter->retry);
}

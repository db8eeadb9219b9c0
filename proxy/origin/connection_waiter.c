/* Finds an exchange its connection: one from the pool, one that another exchange is dialling and
 * may share, or a new one. Meanwhile a seeker stands in as the exchange's origin leg. */
#include "proxy/origin/pool.h"

#include <stdlib.h>

#include "proxy/core/dial.h"
#include "proxy/origin/pool_bucket.h"

struct seeker {
    struct leg leg;
    struct site *site;
    struct dialer *dialer;
    bool follows;
    struct task retry;
    TAILQ_ENTRY(seeker) link;
};

static void stop_following(struct seeker *seeker)
{
    if (seeker->follows)
        TAILQ_REMOVE(&seeker->site->followers, seeker, link);
    seeker->follows = false;
}

static void seeker_free(struct seeker *seeker)
{
    struct site *site = seeker->site;
    struct loop *loop = site->pool->worker->loop;

    dial_cancel(seeker->dialer);
    stop_following(seeker);
    loop_cancel(loop, &seeker->retry);
    if (site->leader == seeker) {
        site->leader = NULL;
        for (struct seeker *follower; (follower = TAILQ_FIRST(&site->followers));) {
            stop_following(follower);
            loop_defer(loop, &follower->retry);
        }
    }
    site_drop(site);
    free(seeker);
}

static void release(struct leg *leg, enum ending ending)
{
    (void)ending;
    seeker_free(CONTAINER_OF(leg, struct seeker, leg));
}

static void on_dialled(void *owner, const struct dial_result *result)
{
    struct seeker *seeker = owner;
    struct site *site = seeker->site;
    struct worker *worker = site->pool->worker;
    bool h2 = result && (site->key.tls ? result->stream->chose_h2 : site->key.offer == ALPN_H2);

    seeker->dialer = NULL;
    /* After a failure too, so that those who waited do not fail one after another. */
    site->dials_freely = !h2;
    if (!result)
        return;
    site_add(site,
             h2 ? h2_origin_new(worker, result->stream)
                : h1_origin_new(worker, result->stream, result->forwarding),
             exchange_of(&seeker->leg));
    seeker_free(seeker);
}

static void dial_or_follow(struct seeker *seeker, struct exchange *exchange)
{
    struct site *site = seeker->site;
    struct dial_order order = {
        .tls = site->key.tls,
        .offer = site->key.offer,
        .session = &site->session,
        .may_forward = !site->key.tls && site->key.offer == ALPN_HTTP1,
        .done = on_dialled,
        .owner = seeker,
    };

    if (site->leader && !site->dials_freely && !exchange->needs_fresh_connection) {
        TAILQ_INSERT_TAIL(&site->followers, seeker, link);
        seeker->follows = true;
        return;
    }
    if (!site->leader)
        site->leader = seeker;
    seeker->dialer = dial_start(&exchange->flow, &order);
}

static bool take_from_pool(struct site *site, struct exchange *exchange)
{
    return !exchange->needs_fresh_connection && site_lend(site, exchange);
}

static void on_retry(struct task *task)
{
    struct seeker *seeker = CONTAINER_OF(task, struct seeker, retry);
    struct exchange *exchange = exchange_of(&seeker->leg);

    if (exchange->flow.closed)
        return;
    if (take_from_pool(seeker->site, exchange))
        seeker_free(seeker);
    else
        dial_or_follow(seeker, exchange);
}

void pool_find_origin(struct exchange *exchange)
{
    static const struct leg_ops ops = {.release = release};
    struct site *site = site_hold(exchange->flow.worker->pool, exchange);

    if (take_from_pool(site, exchange)) {
        site_drop(site);
        return;
    }

    struct seeker *seeker = xcalloc(1, sizeof(*seeker));

    seeker->leg.ops = &ops;
    seeker->site = site;
    seeker->retry.run = on_retry;
    flow_join(&exchange->flow, DOWNLOAD, &seeker->leg);
    /* An exchange that ended in the same read gives its connection back before this runs. */
    loop_defer(exchange->flow.worker->loop, &seeker->retry);
}

/* An exchange that waits for a person. Nothing of it has left, and its name is not resolved. */
#include "proxy/core/exchange_private.h"

#include <stdlib.h>

enum { PRESENCE_CHECK_MS = 500 };

/* A client with a large body is not being read from, so its leaving has to be looked for. */
struct presence {
    struct timer timer;
    struct exchange *exchange;
};

static void check_presence(struct timer *timer)
{
    struct exchange *exchange = CONTAINER_OF(timer, struct presence, timer)->exchange;

    if (stream_peer_has_left(exchange->flow.client->stream))
        exchange_hang_up(exchange);
    else
        timer_set(timer, PRESENCE_CHECK_MS);
}

void exchange_let_go(struct exchange *exchange)
{
    struct flow *flow = &exchange->flow;
    struct refusal refusal;

    exchange_stop_holding(exchange);
    /* A secret may have been replaced or removed while it waited. */
    if (!inspect_renew(&flow->inspection, flow->client->sandbox, &flow->destination, exchange->tls,
                       &exchange->request, &refusal))
        flow_fail(flow, &refusal);
    else if (flow_may_begin(flow))
        exchange_forward(exchange);
}

static void on_decided(struct approval *approval, const struct refusal *refusal)
{
    struct exchange *exchange = CONTAINER_OF(approval, struct exchange, approval);

    if (refusal)
        flow_fail(&exchange->flow, refusal);
    else if (!exchange->flow.closed)
        exchange_let_go(exchange);
}

void exchange_hold(struct exchange *exchange)
{
    struct flow *flow = &exchange->flow;
    struct record about = exchange_record(exchange, EVENT_APPROVAL);
    struct refusal refusal;

    exchange->approval.decided = on_decided;
    if (!approval_ask(&exchange->approval, flow->worker, &about, exchange->tls, &exchange->request,
                      &refusal)) {
        flow_fail(flow, &refusal);
        return;
    }
    exchange->presence = xmalloc(sizeof(*exchange->presence));
    exchange->presence->exchange = exchange;
    timer_init(&exchange->presence->timer, flow->worker->loop, check_presence);
    timer_set(&exchange->presence->timer, PRESENCE_CHECK_MS);
}

void exchange_stop_holding(struct exchange *exchange)
{
    if (!exchange->presence)
        return;
    approval_withdraw(&exchange->approval);
    timer_stop(&exchange->presence->timer);
    free(exchange->presence);
    exchange->presence = NULL;
}

#include "proxy/core/tunnel.h"

#include <stdlib.h>

#include "proxy/core/dial.h"
#include "proxy/core/gate.h"
#include "proxy/core/raw_relay.h"
#include "proxy/wire/client_hello.h"

struct tunnel {
    struct flow flow;
    const struct tunnel_hooks *hooks;
    struct log_queue_wait record_wait;
    struct dialer *dialer;
    bool opened;
};

static void finish(struct flow *flow)
{
    struct tunnel *tunnel = CONTAINER_OF(flow, struct tunnel, flow);
    struct client *client = flow->client;

    log_queue_cancel(flow->worker->log_queue, &tunnel->record_wait);
    dial_cancel(tunnel->dialer);
    client->address = flow->address;
    if (flow->refusal.reason != REASON_NONE)
        client_note(client, &flow->refusal);
    flow_release(flow, flow_ending(flow));
    if (!tunnel->opened && !client->closed)
        tunnel->hooks->failed(client, &flow->refusal);
    flow->worker->tunnel_count--;
    free(tunnel);
}

/* Counts the tunnel against the limits of its destination, and logs that. */
static bool admit(struct flow *flow)
{
    /* A tunnel is of no use without a byte each way. */
    bool admitted = flow_may_begin(flow) && flow_admit(flow, 1);

    client_announce(flow->client, &flow->verdict, admitted ? NULL : &flow->refusal);
    return admitted;
}

/* A client that was let through to an address has now named a host, whose rules bind it too. */
static bool judge_late_name(struct flow *flow, struct refusal *refusal)
{
    struct client *client = flow->client;
    struct verdict verdict = gate_judge(client, &client->destination, NULL, refusal);

    if (verdict.action == ACTION_DENY)
        return false;
    if (!verdict.dial_given || verdict.action < ACTION_TCP || verdict.action > ACTION_BYPASS)
        return refusal_set(refusal, REASON_HOST_MISMATCH,
                           "the connection is for %s, but the TLS handshake names %s",
                           flow->destination.host.text, client->destination.host.text);
    flow->destination = client->destination;
    flow->verdict = verdict;
    meter_refund(&flow->meter);
    meter_release(&flow->meter);
    return admit(flow);
}

/* Raw bytes that turn out to be TLS could otherwise reach any host that shares the address. */
static bool screen(struct flow *flow, struct slice bytes)
{
    struct client *client = flow->client;
    enum parse state = hello_detect(bytes);
    struct refusal refusal;
    struct hello hello;

    if (state != PARSE_DONE)
        return state == PARSE_ERROR;
    state = hello_parse(bytes, &hello);
    if (state == PARSE_ERROR)
        flow_abort(flow, REASON_BAD_REQUEST, "malformed ClientHello: %s", hello.error);
    if (state != PARSE_DONE || hello.name.length == 0)
        return state == PARSE_DONE;

    client->awaits_name = host_is_address(&client->destination.host);
    if (!gate_set_name(client, &hello.name, "the TLS handshake", &refusal) ||
        (!host_equals(&client->destination.host, &flow->destination.host) &&
         !judge_late_name(flow, &refusal)))
        flow_fail(flow, &refusal);
    return !flow->closed;
}

static void on_dialled(void *owner, const struct dial_result *result)
{
    struct tunnel *tunnel = owner;
    struct client *client = tunnel->flow.client;

    tunnel->dialer = NULL;
    if (!result)
        return;
    tunnel->opened = client->tunnelled = true;
    tunnel->hooks->opened(client);
    relay_start(&tunnel->flow, result->stream);
}

static void on_recorded(struct log_queue_wait *wait, bool written)
{
    struct tunnel *tunnel = CONTAINER_OF(wait, struct tunnel, record_wait);

    if (!written)
        flow_abort(&tunnel->flow, REASON_LOG_UNAVAILABLE, "the audit log cannot be written");
    if (!tunnel->flow.closed)
        tunnel->dialer =
            dial_start(&tunnel->flow, &(struct dial_order){.done = on_dialled, .owner = tunnel});
}

void tunnel_open(struct client *client, const struct verdict *verdict,
                 const struct tunnel_hooks *hooks)
{
    static const struct flow_ops ops = {.finish = finish, .screen = screen};
    struct tunnel *tunnel = xcalloc(1, sizeof(*tunnel));
    struct flow *flow = &tunnel->flow;

    flow_init(flow, &ops, client, client->worker->settings->timeouts.tunnel_idle_ms);
    flow->destination = client->destination;
    flow->verdict = *verdict;
    flow->worker->tunnel_count++;
    tunnel->hooks = hooks;
    tunnel->record_wait.done = on_recorded;
    client->mode = verdict->action == ACTION_TCP ? MODE_TCP : MODE_BYPASS;
    if (admit(flow))
        log_queue_await(flow->worker->log_queue, client->ticket, &tunnel->record_wait);
}

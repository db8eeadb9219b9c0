#include "proxy/core/exchange_private.h"

#include <stdlib.h>

#include "common/units.h"
#include "proxy/core/denial.h"
#include "proxy/core/gate.h"
#include "proxy/core/raw_relay.h"

enum { ATTEMPTS_MAX = 3, INTERIM_BYTES_MAX = 1024 * 1024 };

static struct exchange *exchange_around(struct flow *flow)
{
    return CONTAINER_OF(flow, struct exchange, flow);
}

static void send_denial(struct exchange *exchange, struct leg *front)
{
    struct flow *flow = &exchange->flow;
    struct denial denial;

    denial_make(&denial, &flow->refusal, flow->client, &flow->destination, &exchange->request);
    front->ops->head(front, &denial.head);
    if (buffer_length(&denial.body))
        front->ops->data(front, buffer_slice(&denial.body));
    front->ops->end(front, &(struct http_fields){0}, true);
    exchange->status = reason_status(flow->refusal.reason);
    denial_free(&denial);
}

static void finish(struct flow *flow)
{
    struct exchange *exchange = exchange_around(flow);
    struct leg *front = flow->sources[UPLOAD];
    bool explains = front && !exchange->status && flow->refusal.reason != REASON_CLIENT_CLOSED;
    bool answered = explains || (flow->lanes[DOWNLOAD].ended && exchange->status != 101);

    /* One that was never approved did not pass, whatever ended it. */
    if (exchange->presence)
        flow->verdict.action = ACTION_DENY;
    exchange_stop_holding(exchange);
    log_queue_cancel(flow->worker->log_queue, &exchange->record_wait);
    loop_cancel(flow->worker->loop, &exchange->next_step);
    if (explains)
        send_denial(exchange, front);
    exchange_log_end(exchange);
    flow_release(flow, answered ? ENDING_DONE : flow_ending(flow));
    if (exchange->footprint)
        flow->client->sandbox->runtime->stream_bytes -= exchange->footprint;
    flow->worker->exchange_count--;
    http_head_free(&exchange->request);
    free(exchange);
}

static void on_reviewed(struct flow *flow)
{
    struct exchange *exchange = exchange_around(flow);

    if (exchange->presence && flow->verdict.action == ACTION_ALLOW)
        exchange_let_go(exchange);
}

static void on_holding(struct flow *flow)
{
    struct exchange *exchange = exchange_around(flow);

    if (exchange->presence && !flow->closed)
        approval_preview(&exchange->approval, buffer_slice(&flow->lanes[UPLOAD].held));
}

static struct exchange *exchange_new(struct client *client, struct leg *front,
                                     struct http_head *request)
{
    static const struct flow_ops ops = {
        .finish = finish, .reviewed = on_reviewed, .holding = on_holding};
    struct exchange *exchange = xcalloc(1, sizeof(*exchange));
    struct flow *flow = &exchange->flow;

    flow_init(flow, &ops, client, client->worker->settings->timeouts.stall_ms);
    flow_join(flow, UPLOAD, front);
    exchange->request = *request;
    *request = (struct http_head){0};
    flow->request = &exchange->request;
    flow->lanes[UPLOAD].rewindable = true;
    if (client->via != VIA_HTTP)
        flow->destination = client->destination;
    client->worker->exchange_count++;
    return exchange;
}

void exchange_refuse(struct client *client, struct leg *front, struct http_head *request,
                     const struct refusal *refusal)
{
    flow_fail(&exchange_new(client, front, request)->flow, refusal);
}

/* A connection has a `connect` record for each destination, and another if that one said that it
 * was blocked, or could not be written, and now a request is to go. */
static void announce(struct exchange *exchange, const struct refusal *refusal)
{
    struct client *client = exchange->flow.client;

    if (client->outcome == OUTCOME_NONE || (!refusal && client->outcome == OUTCOME_BLOCK))
        client_announce(client, &exchange->flow.verdict, refusal);
}

static bool judge_request(struct exchange *exchange, struct refusal *refusal)
{
    struct flow *flow = &exchange->flow;
    struct client *client = flow->client;

    if (client->refused) {
        *refusal = *client->trouble;
        return false;
    }
    if (gate_locate(client, &exchange->request, &flow->destination, &exchange->tls, refusal))
        flow->verdict = gate_judge(client, &flow->destination, &exchange->request, refusal);

    bool allowed = flow->verdict.action != ACTION_DENY;

    if (flow->destination.host.length)
        announce(exchange, allowed ? NULL : refusal);
    return allowed;
}

/* Runs once for each request, when its head is complete. Nothing has left the machine yet. */
void exchange_start(struct client *client, struct leg *front, struct http_head *request)
{
    struct exchange *exchange = exchange_new(client, front, request);
    struct flow *flow = &exchange->flow;
    struct refusal refusal;

    if (!judge_request(exchange, &refusal) ||
        !inspect_request(&flow->inspection, client->sandbox, &flow->destination, exchange->tls,
                         &exchange->request, &refusal))
        flow_fail(flow, &refusal);
    else if (!flow_may_begin(flow))
        client->outcome = client_is_on_record(client) ? client->outcome : OUTCOME_NONE;
    else if (flow->verdict.action == ACTION_ASK)
        exchange_hold(exchange);
    else
        exchange_forward(exchange);
}

static void on_recorded(struct log_queue_wait *wait, bool written)
{
    struct exchange *exchange = CONTAINER_OF(wait, struct exchange, record_wait);

    if (!written) {
        exchange->flow.client->outcome = OUTCOME_NONE;
        flow_abort(&exchange->flow, REASON_LOG_UNAVAILABLE, "the audit log cannot be written");
    } else if (!exchange->flow.closed) {
        exchange->when_recorded(exchange);
    }
}

static void await_record(struct exchange *exchange, uint64_t ticket,
                         void (*then)(struct exchange *exchange))
{
    exchange->when_recorded = then;
    exchange->record_wait.done = on_recorded;
    log_queue_await(exchange->flow.worker->log_queue, ticket, &exchange->record_wait);
}

/* The limit on connections bounds HTTP/1 requests. One HTTP/2 connection holds hundreds, whose
 * heads cost a few compressed bytes to send. */
static bool claim_memory(struct exchange *exchange, size_t head_size)
{
    struct flow *flow = &exchange->flow;
    const struct sandbox *sandbox = flow->client->sandbox;
    size_t most = flow->worker->settings->limits.buffered_bytes;
    char text[SIZE_TEXT_SIZE];

    exchange->footprint = sizeof(*exchange) + head_size;
    if (atomic_fetch_add(&sandbox->runtime->stream_bytes, exchange->footprint) +
            exchange->footprint >
        most)
        flow_abort(flow, REASON_OVERLOADED, "the open requests of sandbox %s take more than %s",
                   sandbox->name, size_format(most, text));
    return !flow->closed;
}

void exchange_forward(struct exchange *exchange)
{
    struct flow *flow = &exchange->flow;
    const struct http_head *request = &exchange->request;
    size_t head_size = http_head_size(request);

    if ((request->version == HTTP_2 && !claim_memory(exchange, head_size)) ||
        !flow_admit(flow, head_size + request->length))
        return;
    if (client_is_on_record(flow->client))
        flow->worker->find_origin(exchange);
    else
        await_record(exchange, flow->client->ticket, flow->worker->find_origin);
}

/* HTTP/2 has no half-close. Most such clients have in fact left, which only a write would show, so
 * a silent origin does not get long. */
static void pass_on_hang_up(struct exchange *exchange)
{
    struct flow *flow = &exchange->flow;
    struct leg *origin = flow->sources[DOWNLOAD];

    if (!exchange->hung_up || !exchange->request_sent || exchange->request.websocket || !origin)
        return;
    exchange->hang_up_passed = origin->ops->hang_up != NULL;
    if (exchange->hang_up_passed)
        origin->ops->hang_up(origin);
    else if (flow->worker->settings->timeouts.head_ms < flow->idle_timeout_ms)
        flow_set_idle_timeout(flow, flow->worker->settings->timeouts.head_ms);
}

static void send_request(struct exchange *exchange)
{
    struct flow *flow = &exchange->flow;
    struct leg *origin = flow->sources[DOWNLOAD];

    exchange->send_recorded = true;
    if (!flow_charge(flow, UPLOAD, http_head_size(&exchange->request)))
        return;
    exchange->request.scheme = exchange->tls ? SLICE("https") : SLICE("http");
    origin->ops->head(origin, &exchange->request);
    exchange->request_sent = true;
    flow_open(flow, UPLOAD);
    pass_on_hang_up(exchange);
}

void exchange_attach(struct exchange *exchange, struct leg *origin, const struct address *address)
{
    struct flow *flow = &exchange->flow;

    flow_part(flow, DOWNLOAD);
    flow_join(flow, DOWNLOAD, origin);
    flow->address = *address;
    if (flow->closed)
        return;
    if (exchange->send_recorded || http_only_reads(&exchange->request)) {
        send_request(exchange);
    } else {
        struct record record = exchange_record(exchange, EVENT_SEND);

        await_record(exchange, log_queue_emit_ahead(flow->worker->log_queue, &record),
                     send_request);
    }
}

void exchange_hang_up(struct exchange *exchange)
{
    exchange->hung_up = true;
    if (exchange->presence)
        flow_abort(&exchange->flow, REASON_CLIENT_CLOSED, "the client left before a decision");
    else if (!exchange->flow.closed)
        pass_on_hang_up(exchange);
}

static void defer_step(struct exchange *exchange, void (*step)(struct task *task))
{
    exchange->next_step.run = step;
    loop_defer(exchange->flow.worker->loop, &exchange->next_step);
}

static void become_websocket(struct task *task)
{
    struct flow *flow = &CONTAINER_OF(task, struct exchange, next_step)->flow;
    struct leg *front = flow->sources[UPLOAD], *origin = flow->sources[DOWNLOAD];

    if (flow->closed)
        return;
    flow_part(flow, UPLOAD);
    flow_part(flow, DOWNLOAD);
    front->ops->surrender(front);
    flow->lanes[UPLOAD].ending = flow->lanes[UPLOAD].ended = false;
    flow_set_idle_timeout(flow, flow->worker->settings->timeouts.tunnel_idle_ms);
    relay_start(flow, origin->ops->surrender(origin));
}

static uint64_t declared_length(const struct http_head *response)
{
    return response->framing == FRAMING_LENGTH ? response->length : 0;
}

static bool response_may_pass(struct exchange *exchange, struct http_head *response)
{
    struct flow *flow = &exchange->flow;
    uint64_t body = declared_length(response);
    struct refusal refusal;

    if (response->status == 101 && !(exchange->request.websocket && response->websocket))
        flow_abort(flow, REASON_BAD_RESPONSE, "%s switched to a protocol that was not asked for",
                   flow->destination.host.text);
    else if (response->status < 200 && flow->lanes[DOWNLOAD].bytes > INTERIM_BYTES_MAX)
        flow_abort(flow, REASON_BAD_RESPONSE, "%s sent too many interim responses",
                   flow->destination.host.text);
    else if ((flow->inspection && !inspect_response(flow->inspection, response, &refusal)) ||
             (body &&
              !meter_fits(&flow->meter, DOWNLOAD, http_head_size(response) + body, &refusal)))
        flow_fail(flow, &refusal);
    return flow_may_queue_head(flow) && flow_charge(flow, DOWNLOAD, http_head_size(response));
}

void exchange_respond(struct exchange *exchange, struct http_head *response)
{
    struct flow *flow = &exchange->flow;
    struct leg *front = flow->sources[UPLOAD];

    if (flow->closed || !response_may_pass(exchange, response))
        return;
    flow_forget_upload(flow);
    front->ops->head(front, response);
    if (response->status == 101) {
        exchange->status = response->status;
        defer_step(exchange, become_websocket);
    } else if (response->status >= 200) {
        exchange->status = response->status;
        if (response->framing == FRAMING_NONE || response->framing == FRAMING_LENGTH)
            exchange->whole_download = flow->lanes[DOWNLOAD].bytes + declared_length(response);
        flow_open(flow, DOWNLOAD);
    }
}

static void try_again(struct task *task)
{
    struct exchange *exchange = CONTAINER_OF(task, struct exchange, next_step);

    if (!exchange->flow.closed)
        exchange->flow.worker->find_origin(exchange);
}

void exchange_lose_origin(struct exchange *exchange, enum loss loss, enum reason reason,
                          const char *cause)
{
    struct flow *flow = &exchange->flow;
    bool harmless = !exchange->request_sent || loss == LOSS_UNSEEN ||
                    (loss == LOSS_STALE && http_is_idempotent(&exchange->request));

    flow_part(flow, DOWNLOAD);
    log_queue_cancel(flow->worker->log_queue, &exchange->record_wait);
    if (flow->closed)
        return;
    if (flow->lanes[DOWNLOAD].ending) {
        flow_abandon_upload(flow);
    } else if (exchange->hang_up_passed && reason == REASON_ORIGIN_CLOSED) {
        flow_abort(flow, REASON_CLIENT_CLOSED, "the client closed the connection");
    } else if (harmless && ++exchange->attempts < ATTEMPTS_MAX && flow_rewind_upload(flow)) {
        exchange->request_sent = false;
        exchange->needs_fresh_connection = true;
        defer_step(exchange, try_again);
    } else {
        flow_abort(flow, reason, "%s from %s: %s",
                   reason == REASON_BAD_RESPONSE ? "malformed response" : "incomplete response",
                   flow->destination.host.text, cause);
    }
}

#include "proxy/core/exchange_private.h"

#include <stdlib.h>

#include "proxy/core/chain.h"
#include "proxy/core/denial.h"
#include "proxy/core/gate.h"
#include "proxy/core/raw_relay.h"

enum {
    ATTEMPTS_MAX = 3,
    INTERIM_BYTES_MAX = 1024 * 1024,
    REWIND_MAX = 64 * 1024,
    REWIND_STAGED_MAX =
        512 * 1024, /* requests that stages read are often larger, and all at hand */
};

static struct exchange *exchange_around(struct flow *flow)
{
    return CONTAINER_OF(flow, struct exchange, flow);
}

static void send_own_answer(struct exchange *exchange, struct leg *front)
{
    struct flow *flow = &exchange->flow;
    struct denial denial = {0};
    const struct denial *answer = exchange->reply ? exchange->reply : &denial;

    if (!exchange->reply)
        denial_make(&denial, &flow->refusal, flow->client, &flow->destination, &exchange->request);
    front->ops->head(front, &answer->head);
    if (buffer_length(&answer->body))
        front->ops->data(front, buffer_slice(&answer->body));
    front->ops->end(front, &(struct http_fields){0}, true);
    exchange->status = exchange->reply ? answer->head.status : refusal_status(&flow->refusal);
    denial_free(&denial);
}

static void finish(struct flow *flow)
{
    struct exchange *exchange = exchange_around(flow);
    struct leg *front = flow->sources[UPLOAD];
    bool listens = front && flow->refusal.reason != REASON_CLIENT_CLOSED;
    bool told = listens && !flow->lanes[DOWNLOAD].ended && !exchange->reply &&
                front->ops->break_off && front->ops->break_off(front);
    bool explains = listens && !told && !exchange->status;
    bool answered = explains || (flow->lanes[DOWNLOAD].ended && exchange->status != 101);

    log_queue_cancel(flow->worker->log_queue, &exchange->record_wait);
    loop_cancel(flow->worker->loop, &exchange->next_step);
    if (explains)
        send_own_answer(exchange, front);
    exchange_log_end(exchange);
    if (flow->chain)
        chain_free(flow->chain);
    if (exchange->memory)
        flow_return_memory(flow, exchange->memory);
    flow_release(flow, answered ? ENDING_DONE : flow_ending(flow));
    flow->worker->exchange_count--;
    if (exchange->reply) {
        denial_free(exchange->reply);
        free(exchange->reply);
    }
    http_head_free(&exchange->request);
    free(exchange);
}

static void on_reviewed(struct flow *flow)
{
    if (flow->chain || chain_may_be_needed(exchange_around(flow)))
        chain_review(exchange_around(flow));
}

static void on_recorded(struct log_queue_wait *wait, bool written)
{
    struct exchange *exchange = CONTAINER_OF(wait, struct exchange, record_wait);

    if (!written) {
        exchange->flow.client->outcome = OUTCOME_NONE;
        flow_abort(&exchange->flow, REASON_LOG_UNAVAILABLE, "the audit log cannot be written");
    }
    exchange_advance(exchange);
}

static void on_next_step(struct task *task)
{
    exchange_advance(CONTAINER_OF(task, struct exchange, next_step));
}

struct exchange *exchange_new(struct client *client, struct leg *front, struct http_head *request)
{
    static const struct flow_ops ops = {.finish = finish, .reviewed = on_reviewed};
    struct exchange *exchange = xcalloc(1, sizeof(*exchange));
    struct flow *flow = &exchange->flow;

    flow_init(flow, &ops, client, client->worker->settings->timeouts.stall_ms);
    flow_join(flow, UPLOAD, front);
    exchange->request = *request;
    *request = (struct http_head){0};
    exchange->record_wait.done = on_recorded;
    exchange->next_step.run = on_next_step;
    flow->request = &exchange->request;
    flow->lanes[UPLOAD].rewind_limit = REWIND_MAX;
    if (client->via != VIA_HTTP)
        flow->destination = client->destination;
    client->worker->exchange_count++;
    return exchange;
}

void exchange_start(struct client *client, struct leg *front, struct http_head *request)
{
    exchange_advance(exchange_new(client, front, request));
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

    if (!exchange->is_fetch &&
        (client->outcome == OUTCOME_NONE || (!refusal && client->outcome == OUTCOME_BLOCK)))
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
    if (exchange->is_fetch ||
        gate_locate(client, &exchange->request, &flow->destination, &exchange->tls, refusal))
        flow->verdict = gate_judge(client, &flow->destination, flow, refusal);

    bool allowed = flow->verdict.action != ACTION_DENY;

    /* An allowed destination's record waits its turn with the request. */
    if (flow->destination.host.length &&
        (!allowed || log_queue_has_room(flow->worker->log_queue, flow->share)))
        announce(exchange, allowed ? NULL : refusal);
    return allowed;
}

static bool may_begin(struct exchange *exchange)
{
    struct client *client = exchange->flow.client;
    struct refusal refusal;

    if (!judge_request(exchange, &refusal))
        flow_fail(&exchange->flow, &refusal);
    else if (!flow_may_begin(&exchange->flow))
        client->outcome = client_is_on_record(client) ? client->outcome : OUTCOME_NONE;
    return !exchange->flow.closed;
}

/* Counts the request, as the stages have left it, against the limits. */
static bool admit(struct exchange *exchange)
{
    struct flow *flow = &exchange->flow;
    size_t head_size = http_head_size(&exchange->request);

    if (flow->chain) {
        flow->lanes[UPLOAD].rewind_limit = REWIND_STAGED_MAX;
        if (!flow_may_begin(flow)) /* it may have waited for long */
            return false;
    }
    /* The limit on connections bounds HTTP/1 requests. One HTTP/2 connection holds hundreds, whose
     * heads cost a few compressed bytes to send. */
    if (exchange->request.version == HTTP_2 && !exchange->memory) {
        if (!flow_take_memory(flow, sizeof(*exchange) + head_size))
            return false;
        exchange->memory = sizeof(*exchange) + head_size;
    }
    return flow_admit(flow, head_size + exchange->request.length);
}

/* HTTP/2 has no half-close. Most such clients have in fact left, which only a write would show, so
 * a silent origin does not get long. */
static void pass_on_hang_up(struct exchange *exchange)
{
    struct flow *flow = &exchange->flow;
    struct leg *origin = flow->sources[DOWNLOAD];

    if (exchange->hang_up == HANG_UP_NONE || exchange->phase < PHASE_SENT ||
        exchange->request.websocket || !origin)
        return;
    exchange->hang_up = origin->ops->hang_up ? HANG_UP_PASSED : HANG_UP_SEEN;
    if (origin->ops->hang_up)
        origin->ops->hang_up(origin);
    else if (flow->worker->settings->timeouts.head_ms < flow->idle_timeout_ms)
        flow_set_idle_timeout(flow, flow->worker->settings->timeouts.head_ms);
}

static void send_request(struct exchange *exchange)
{
    struct flow *flow = &exchange->flow;
    struct leg *origin = flow->sources[DOWNLOAD];

    if (!flow_charge(flow, UPLOAD, http_head_size(&exchange->request)))
        return;
    exchange->request.scheme = exchange->tls ? SLICE("https") : SLICE("http");
    origin->ops->head(origin, &exchange->request);
    exchange->was_sent = true;
    flow_open(flow, UPLOAD);
    pass_on_hang_up(exchange);
}

static void become_websocket(struct flow *flow)
{
    struct leg *front = flow->sources[UPLOAD], *origin = flow->sources[DOWNLOAD];

    flow_part(flow, UPLOAD);
    flow_part(flow, DOWNLOAD);
    front->ops->surrender(front);
    flow->lanes[UPLOAD].ending = flow->lanes[UPLOAD].ended = false;
    if (flow->chain)
        chain_upgrade(flow->chain);
    flow_set_idle_timeout(flow, flow->worker->settings->timeouts.tunnel_idle_ms);
    relay_start(flow, origin->ops->surrender(origin));
}

static void log_send(struct exchange *exchange)
{
    struct record record = exchange_record(exchange, EVENT_SEND);

    log_queue_await(exchange->flow.worker->log_queue, exchange_log(exchange, &record, true),
                    &exchange->record_wait);
}

/* A request's whole way out. Each `return` is a wait, or the end. Nothing leaves the machine before
 * PHASE_CONNECTING, and nothing of the request before PHASE_SENT. */
void exchange_advance(struct exchange *exchange)
{
    struct flow *flow = &exchange->flow;

    if (flow->closed)
        return;
    switch (exchange->phase) {
    case PHASE_NEW:
        if (!may_begin(exchange))
            return;
        exchange->phase = PHASE_IN_STAGES;
        if (chain_may_be_needed(exchange) && chain_start(exchange))
            return;
        /* fall through */
    case PHASE_IN_STAGES:
        exchange->phase = PHASE_ADMITTED;
        if (!admit(exchange))
            return;
        if (!log_queue_has_room(flow->worker->log_queue, flow->share)) {
            log_queue_await_room(flow->worker->log_queue, flow->share, &exchange->record_wait);
            return;
        }
        /* fall through */
    case PHASE_ADMITTED:
        exchange->phase = PHASE_READY;
        announce(exchange, NULL);
        if (!client_is_on_record(flow->client)) {
            log_queue_await(flow->worker->log_queue, flow->client->ticket, &exchange->record_wait);
            return;
        }
        /* fall through */
    case PHASE_READY:
        exchange->phase = PHASE_CONNECTING;
        flow->worker->find_origin(exchange);
        return;
    case PHASE_CONNECTING:
        exchange->phase = PHASE_LOGGING_SEND;
        if (!exchange->was_sent && !http_only_reads(&exchange->request)) {
            log_send(exchange);
            return;
        }
        /* fall through */
    case PHASE_LOGGING_SEND:
        exchange->phase = PHASE_SENT;
        send_request(exchange);
        return;
    case PHASE_UPGRADING:
        exchange->phase = PHASE_WEBSOCKET;
        become_websocket(flow);
        return;
    default:
        abort();
    }
}

void exchange_attach(struct exchange *exchange, struct leg *origin, const struct address *address)
{
    flow_part(&exchange->flow, DOWNLOAD);
    flow_join(&exchange->flow, DOWNLOAD, origin);
    exchange->flow.address = *address;
    exchange_advance(exchange);
}

void exchange_invite_body(struct exchange *exchange)
{
    struct leg *front = exchange->flow.sources[UPLOAD];
    struct http_fields *fields = &exchange->request.fields;

    if (exchange->flow.closed || exchange->request.framing == FRAMING_NONE ||
        !slice_equals_nocase(http_fields_get(fields, SLICE("expect")), SLICE("100-continue")))
        return;
    http_fields_remove(fields, SLICE("expect"));
    front->ops->head(
        front, &(struct http_head){.version = HTTP_1_1, .status = 100, .phrase = http_phrase(100)});
}

void exchange_recall(struct exchange *exchange, struct buffer *body)
{
    struct flow *flow = &exchange->flow;

    log_queue_cancel(flow->worker->log_queue, &exchange->record_wait);
    loop_cancel(flow->worker->loop, &exchange->next_step);
    exchange->phase = PHASE_IN_STAGES;
    flow_withdraw(flow, body);
}

void exchange_hang_up(struct exchange *exchange)
{
    struct flow *flow = &exchange->flow;

    exchange->hang_up = HANG_UP_SEEN;
    if (exchange->phase == PHASE_IN_STAGES && chain_is_waiting(flow->chain))
        flow_abort(flow, REASON_CLIENT_CLOSED, "the client left before a decision");
    else if (!flow->closed)
        pass_on_hang_up(exchange);
}

static uint64_t declared_length(const struct http_head *response)
{
    return response->framing == FRAMING_LENGTH ? response->length : 0;
}

void exchange_pass_response(struct exchange *exchange, struct http_head *response)
{
    struct flow *flow = &exchange->flow;
    struct leg *front = flow->sources[UPLOAD];
    size_t size = http_head_size(response);
    uint64_t body = declared_length(response);
    struct refusal refusal;

    if (body && !meter_fits(&flow->meter, DOWNLOAD, size + body, &refusal))
        flow_fail(flow, &refusal);
    if (flow->closed || !flow_is_within_memory(flow) || !flow_charge(flow, DOWNLOAD, size))
        return;
    front->ops->head(front, response);
    if (response->status == 101) {
        exchange->status = response->status;
        exchange->phase = PHASE_UPGRADING;
        loop_defer(flow->worker->loop, &exchange->next_step);
    } else if (response->status >= 200) {
        exchange->status = response->status;
        exchange->phase = PHASE_ANSWERED;
        if (response->framing == FRAMING_NONE || response->framing == FRAMING_LENGTH)
            exchange->whole_download = flow->lanes[DOWNLOAD].bytes + body;
        flow_open(flow, DOWNLOAD);
    }
}

void exchange_respond(struct exchange *exchange, struct http_head *response)
{
    struct flow *flow = &exchange->flow;

    if (response->status == 101 && !(exchange->request.websocket && response->websocket))
        flow_abort(flow, REASON_BAD_RESPONSE, "%s switched to a protocol that was not asked for",
                   flow->destination.host.text);
    else if (response->status < 200 && flow->lanes[DOWNLOAD].bytes > INTERIM_BYTES_MAX)
        flow_abort(flow, REASON_BAD_RESPONSE, "%s sent too many interim responses",
                   flow->destination.host.text);
    if (flow->closed)
        return;
    flow_forget_upload(flow);
    if (flow->chain)
        chain_respond(flow->chain, response);
    else
        exchange_pass_response(exchange, response);
}

void exchange_lose_origin(struct exchange *exchange, enum loss loss, enum reason reason,
                          const char *cause)
{
    struct flow *flow = &exchange->flow;
    bool harmless = exchange->phase < PHASE_SENT || loss == LOSS_UNSEEN ||
                    (loss == LOSS_STALE && http_is_idempotent(&exchange->request));

    flow_part(flow, DOWNLOAD);
    log_queue_cancel(flow->worker->log_queue, &exchange->record_wait);
    if (flow->closed)
        return;
    if (flow->lanes[DOWNLOAD].ending) {
        flow_abandon_upload(flow);
    } else if (exchange->hang_up == HANG_UP_PASSED && reason == REASON_ORIGIN_CLOSED) {
        flow_abort(flow, REASON_CLIENT_CLOSED, "the client closed the connection");
    } else if (harmless && ++exchange->attempts < ATTEMPTS_MAX && flow_rewind_upload(flow)) {
        exchange->phase = PHASE_READY;
        exchange->needs_fresh_connection = true;
        loop_defer(flow->worker->loop, &exchange->next_step);
    } else if (loss == LOSS_UNSEEN && exchange->attempts < ATTEMPTS_MAX && !exchange->status) {
        flow_abort(flow, reason, "%s did not take the request (%s); the client may send it again",
                   flow->destination.host.text, cause);
        flow->refusal.cause = CAUSE_UNPROCESSED;
    } else {
        flow_abort(flow, reason, "%s from %s: %s",
                   reason == REASON_BAD_RESPONSE ? "malformed response" : "incomplete response",
                   flow->destination.host.text, cause);
    }
}

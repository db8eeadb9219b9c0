#include "proxy/core/flow_private.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/units.h"
#include "proxy/core/chain.h"
#include "proxy/core/gate.h"

bool flow_close(struct flow *flow)
{
    flow->closed = true;
    loop_defer(flow->worker->loop, &flow->task);
    return false;
}

void flow_fail(struct flow *flow, const struct refusal *why)
{
    if (flow->closed)
        return;
    flow->refusal = *why;
    flow_close(flow);
}

void flow_abort(struct flow *flow, enum reason reason, const char *format, ...)
{
    char message[sizeof(flow->refusal.message)];
    va_list arguments;

    if (flow->closed)
        return;
    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    refusal_set(&flow->refusal, reason, "%s", message);
    flow_close(flow);
}

void flow_wake_within(struct flow *flow, int64_t delay_ms)
{
    if (!flow->timer.due_ms || delay_ms < flow->timer.due_ms - loop_now_ms(flow->worker->loop))
        timer_set(&flow->timer, delay_ms);
}

void flow_set_idle_timeout(struct flow *flow, int64_t idle_timeout_ms)
{
    flow->idle_timeout_ms = idle_timeout_ms;
    flow_wake_within(flow, 0);
}

/* The client owes the rest of a body, and is neither held back nor waiting to be asked for it. */
static bool awaits_client(const struct flow *flow)
{
    const struct lane *lane = &flow->lanes[UPLOAD];

    return flow->request && flow->request->framing == FRAMING_LENGTH && lane->open &&
           !lane->ending && !lane->stopped &&
           !http_fields_find(&flow->request->fields, SLICE("expect"));
}

static const char *name_idle_timeout(const struct flow *flow)
{
    const struct timeouts *timeouts = &flow->worker->settings->timeouts;

    if (flow->request && flow->idle_timeout_ms == timeouts->stall_ms)
        return "stall";
    return flow->idle_timeout_ms == timeouts->tunnel_idle_ms ? "tunnel_idle" : "head";
}

static void check_deadlines(struct flow *flow)
{
    /* A stage that waits has a deadline of its own. */
    if (flow->chain && chain_is_waiting(flow->chain))
        flow->moved_ms = loop_now_ms(flow->worker->loop);

    int64_t left_ms = flow->moved_ms + flow->idle_timeout_ms - loop_now_ms(flow->worker->loop);
    char timeout[DURATION_TEXT_SIZE];

    if (left_ms <= 0) {
        flow_abort(flow, REASON_TIMEOUT, "nothing moved to or from %s for %s (the timeout %s)",
                   flow->destination.host.text, duration_format(flow->idle_timeout_ms, timeout),
                   name_idle_timeout(flow));
        if (flow->refusal.reason == REASON_TIMEOUT && awaits_client(flow))
            flow->refusal.cause = CAUSE_SLOW_CLIENT;
        return;
    }

    int64_t budget_ms =
        flow->meter.sandbox ? meter_time_left(&flow->meter, &flow->refusal) : left_ms;

    if (budget_ms == 0)
        flow_close(flow);
    else
        flow_wake_within(flow, budget_ms < left_ms ? budget_ms : left_ms);
}

static void on_timer(struct timer *timer)
{
    struct flow *flow = CONTAINER_OF(timer, struct flow, timer);

    flow_pump(flow);
    if (!flow->closed)
        check_deadlines(flow);
}

static void on_task(struct task *task)
{
    struct flow *flow = CONTAINER_OF(task, struct flow, task);

    if (flow->closed)
        flow->ops->finish(flow);
    else
        flow_pump(flow);
}

void flow_init(struct flow *flow, const struct flow_ops *ops, struct client *client,
               int64_t idle_timeout_ms)
{
    flow->ops = ops;
    flow->client = client;
    flow->worker = client->worker;
    flow->share = client->stream->share;
    flow->began_ms = flow->moved_ms = loop_now_ms(flow->worker->loop);
    flow->idle_timeout_ms = idle_timeout_ms;
    flow->task.run = on_task;
    timer_init(&flow->timer, flow->worker->loop, on_timer);
    TAILQ_INSERT_TAIL(&client->flows, flow, link);
}

void flow_join(struct flow *flow, enum direction direction, struct leg *leg)
{
    flow->sources[direction] = leg;
    leg->flow = flow;
}

void flow_part(struct flow *flow, enum direction direction)
{
    if (flow->sources[direction])
        flow->sources[direction]->flow = NULL;
    flow->sources[direction] = NULL;
    flow->lanes[!direction].open = flow->lanes[!direction].congested = false;
}

static void bind_meter(struct flow *flow)
{
    const struct destination *destination = &flow->destination;

    meter_bind(&flow->meter, flow->client->sandbox, &destination->host,
               flow->verdict.dial_given ? &destination->given : NULL, destination->port);
}

bool flow_may_begin(struct flow *flow)
{
    if (!flow->counted && !shares_take(flow->share, RESOURCE_REQUESTS, 1, &flow->refusal))
        return flow_close(flow);
    flow->counted = true;
    if (!log_queue_is_available(flow->worker->log_queue))
        flow_abort(flow, REASON_LOG_UNAVAILABLE, "the audit log cannot be written");
    else
        bind_meter(flow);
    return !flow->closed;
}

bool flow_admit(struct flow *flow, uint64_t upload)
{
    if (!meter_admit(&flow->meter, upload, &flow->refusal))
        return flow_close(flow);
    flow->moved_ms = loop_now_ms(flow->worker->loop);
    check_deadlines(flow);
    return !flow->closed;
}

bool flow_take_memory(struct flow *flow, size_t size)
{
    if (share_take(flow->share, RESOURCE_MEMORY, size))
        return true;
    if (!flow->closed)
        shares_refuse(flow->share, RESOURCE_MEMORY, &flow->refusal);
    return flow_close(flow);
}

void flow_return_memory(struct flow *flow, size_t size)
{
    share_return(flow->share, RESOURCE_MEMORY, size);
}

bool flow_may_reach(const struct flow *flow, const struct address *address, struct verdict *verdict,
                    struct refusal *refusal)
{
    *verdict = flow->verdict;
    return gate_admits(flow->client, &flow->destination, flow, verdict, address, refusal);
}

static bool still_fits(const struct flow *flow, const struct verdict *verdict, struct refusal *why)
{
    bool tunnels = verdict->action == ACTION_TCP ||
                   (verdict->action == ACTION_BYPASS && flow->client->mode == MODE_BYPASS);

    if (verdict->action == ACTION_DENY)
        return false;
    if (!flow->request && !tunnels)
        return refusal_set(why, REASON_REVOKED, "%s may no longer be tunnelled",
                           flow->destination.host.text);
    if (flow->verdict.dial_given && !verdict->dial_given)
        return refusal_set(why, REASON_REVOKED, "the address given for %s is no longer allowed",
                           flow->destination.host.text);
    return true;
}

void flow_review(struct flow *flow)
{
    struct refusal why;

    if (flow->closed)
        return;

    struct verdict verdict = gate_judge(flow->client, &flow->destination, flow, &why);
    bool stays = still_fits(flow, &verdict, &why);

    if (stays && flow->address.family)
        stays = gate_admits(flow->client, &flow->destination, flow, &verdict, &flow->address, &why);
    flow->verdict = verdict;
    if (!stays) {
        why.reason = REASON_REVOKED;
        flow_fail(flow, &why);
        return;
    }
    bind_meter(flow);
    if (flow->ops->reviewed)
        flow->ops->reviewed(flow);
    /* A limit on time or rate may have come or gone. */
    if (!flow->closed && flow->timer.due_ms)
        flow_wake_within(flow, 0);
}

enum ending flow_ending(const struct flow *flow)
{
    switch (flow->refusal.reason) {
    case REASON_NONE:
        return ENDING_DONE;
    case REASON_REVOKED:
    case REASON_TIMEOUT:
    case REASON_OVERLOADED:
        return ENDING_DROP;
    default:
        return ENDING_ABORT;
    }
}

static void release_leg(struct flow *flow, enum direction direction, enum ending ending)
{
    struct leg *leg = flow->sources[direction];

    flow_part(flow, direction);
    if (leg)
        leg->ops->release(leg, ending);
}

void flow_withdraw(struct flow *flow, struct buffer *body)
{
    release_leg(flow, DOWNLOAD, ENDING_DONE);
    flow->address = (struct address){0};
    meter_refund(&flow->meter);
    meter_release(&flow->meter);
    bind_meter(flow);
    buffer_append(body, buffer_slice(&flow->lanes[UPLOAD].held));
    io_discard(flow->share, &flow->lanes[UPLOAD].held);
    flow_pump_later(flow);
}

void flow_release(struct flow *flow, enum ending front_ending)
{
    struct client *client = flow->client;

    TAILQ_REMOVE(&client->flows, flow, link);
    if (flow->counted)
        share_return(flow->share, RESOURCE_REQUESTS, 1);
    client->bytes_up += flow->lanes[UPLOAD].bytes;
    client->bytes_down += flow->lanes[DOWNLOAD].bytes;
    release_leg(flow, DOWNLOAD, flow_ending(flow));
    release_leg(flow, UPLOAD, front_ending);
    for (enum direction direction = UPLOAD; direction <= DOWNLOAD; direction++) {
        io_discard(flow->share, &flow->lanes[direction].held);
        io_discard(flow->share, &flow->lanes[direction].sent);
        http_fields_free(&flow->lanes[direction].trailers);
    }
    if (flow->meter.sandbox && reason_is_refusal(flow->refusal.reason) &&
        !flow->lanes[UPLOAD].bytes && !flow->lanes[DOWNLOAD].bytes)
        meter_refund(&flow->meter);
    meter_release(&flow->meter);
    timer_stop(&flow->timer);
    loop_cancel(flow->worker->loop, &flow->task);
}

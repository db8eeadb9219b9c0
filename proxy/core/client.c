#include "proxy/core/client.h"

#include <stdlib.h>

#include "common/clock.h"
#include "proxy/core/flow.h"
#include "proxy/core/gate.h"

/* Ids start from the clock, so that they stay apart across restarts, and stay below 2^53. */
static uint64_t next_id(void)
{
    static _Atomic uint64_t last;
    uint64_t none = 0;

    if (atomic_load(&last) == 0)
        atomic_compare_exchange_strong(&last, &none, (uint64_t)clock_wall_ms() * 100);
    return atomic_fetch_add(&last, 1) + 1;
}

/* Adds the client to its sandbox's connections, or to those that have none, the newest last. */
static void enlist(struct client *client)
{
    struct worker *worker = client->worker;

    TAILQ_INSERT_TAIL(client->sandbox ? &worker->clients : &worker->unidentified, client, link);
    share_add(client->stream->share, RESOURCE_CONNECTIONS, 1);
    share_add(client->stream->share, RESOURCE_UNIDENTIFIED, !client->sandbox);
}

static void delist(struct client *client)
{
    struct worker *worker = client->worker;

    TAILQ_REMOVE(client->sandbox ? &worker->clients : &worker->unidentified, client, link);
    share_return(client->stream->share, RESOURCE_CONNECTIONS, 1);
    share_return(client->stream->share, RESOURCE_UNIDENTIFIED, !client->sandbox);
}

static void on_timer(struct timer *timer)
{
    struct client *client = CONTAINER_OF(timer, struct client, timer);

    if (!client->closed && client->ops->timed_out)
        client->ops->timed_out(client);
}

struct client *client_new(struct worker *worker, uint64_t listener_id, int fd,
                          const struct endpoint *peer)
{
    static const struct client_ops nobody;
    struct client *client = xcalloc(1, sizeof(*client));

    client->worker = worker;
    client->id = next_id();
    client->listener_id = listener_id;
    client->peer = *peer;
    client->stream = stream_new(worker->io, &worker->shares->nobody, fd);
    client->ops = &nobody;
    client->opened_ms = loop_now_ms(worker->loop);
    timer_init(&client->timer, worker->loop, on_timer);
    TAILQ_INIT(&client->flows);
    enlist(client);
    worker->client_count++;
    return client;
}

void client_hand_over(struct client *client, const struct client_ops *ops, void *front,
                      const struct stream_handler *handler)
{
    if (client->ops->release && client->front != front)
        client->ops->release(client);
    client->ops = ops;
    client->front = front;
    if (handler)
        stream_give(client->stream, handler, front);
    else
        stream_pause(client->stream);
}

bool client_identify(struct client *client, const struct credentials *credentials,
                     struct refusal *refusal)
{
    const struct listener *listener =
        snapshot_listener(client->worker->snapshot, client->listener_id);
    enum reason reason = REASON_UNKNOWN_CLIENT;
    const struct sandbox *sandbox =
        listener ? listener_identify(listener, &client->peer.address, credentials, &reason) : NULL;
    char address[ADDRESS_TEXT_SIZE];

    if (sandbox != client->sandbox) {
        delist(client);
        client->sandbox = sandbox;
        client->outcome = OUTCOME_NONE;
        stream_set_share(client->stream, shares_of(client->worker->shares, sandbox));
        enlist(client);
        if (sandbox && !shares_admit_connection(client->stream->share, refusal))
            return false;
    }
    if (sandbox)
        return true;
    if (reason == REASON_TOKEN_REQUIRED)
        return refusal_set(refusal, reason,
                           "this port needs a sandbox's name and token as proxy credentials");
    return refusal_set(refusal, reason, "no sandbox on this port is for clients from %s",
                       address_format(&client->peer.address, address));
}

struct record client_record(const struct client *client, enum record_event event)
{
    static const struct client_program unknown;
    const struct client_program *program = client->program ? client->program : &unknown;

    return (struct record){
        .event = event,
        .sandbox = slice_of(client->sandbox ? client->sandbox->name : NULL),
        .conn = client->id,
        .client = client->peer,
        .pid = program->pid,
        .program = program->path,
        .cwd = program->cwd,
        .via = client->via,
        .host = host_slice(&client->destination.host),
        .port = client->destination.port,
        .mode = client->mode,
        .verdict = client->outcome,
        .reason = client->reason,
        .rule = slice_of(client->rule),
    };
}

void client_announce(struct client *client, const struct verdict *verdict,
                     const struct refusal *refusal)
{
    client->outcome = refusal ? OUTCOME_BLOCK : gate_outcome(verdict);
    client->reason = refusal ? refusal->reason : verdict->reason;
    memcpy(client->rule, verdict->rule, sizeof(client->rule));

    struct record record = client_record(client, EVENT_CONNECT);

    record.address = client->destination.given;
    if (refusal) {
        record.detail = slice_of(refusal->message);
        record.fix = fix_pack(&refusal->fix);
    }
    client->ticket = worker_log(client->worker, client->sandbox, &record, !refusal);
}

bool client_is_on_record(struct client *client)
{
    if (client->ticket && log_queue_is_written(client->worker->log_queue, client->ticket))
        client->ticket = 0;
    return client->ticket == 0;
}

void client_note(struct client *client, const struct refusal *trouble)
{
    if (!client->trouble) {
        client->trouble = xmalloc(sizeof(*trouble));
        *client->trouble = *trouble;
    }
}

static void log_close(const struct client *client)
{
    struct record record = client_record(client, EVENT_CLOSE);

    record.address = client->address;
    record.kind = client->tunnelled ? SLICE("tunnel") : SLICE("");
    record.bytes_up = client->bytes_up;
    record.bytes_down = client->bytes_down;
    record.ms = (uint64_t)(loop_now_ms(client->worker->loop) - client->opened_ms);
    if (client->trouble) {
        record.reason = client->trouble->reason;
        record.detail = slice_of(client->trouble->message);
        record.fix = fix_pack(&client->trouble->fix);
        if (reason_is_refusal(record.reason))
            record.verdict = OUTCOME_BLOCK;
    }
    worker_log(client->worker, client->sandbox, &record, false);
}

/* Runs after the tasks that finish its flows, which were queued before it. */
static void finish(struct task *task)
{
    struct client *client = CONTAINER_OF(task, struct client, task);
    struct worker *worker = client->worker;

    if (client->ops->release)
        client->ops->release(client);
    stream_close(client->stream, client->closing);
    log_close(client);
    timer_stop(&client->timer);
    delist(client);
    worker->client_count--;
    free(client->trouble);
    free(client->program);
    free(client);
}

static size_t ignore_data(struct stream *stream, struct slice bytes)
{
    (void)stream;
    return bytes.length;
}

static void ignore_end(struct stream *stream)
{
    (void)stream;
}

void client_close(struct client *client, enum stream_closing how, const struct refusal *why)
{
    static const struct stream_handler deaf = {.data = ignore_data, .ended = ignore_end};
    static const struct refusal left = {.reason = REASON_CLIENT_CLOSED,
                                        .message = "the client closed the connection"};
    struct flow *flow;

    if (client->closed)
        return;
    client->closed = true;
    client->closing = how;
    if (why)
        client_note(client, why);
    TAILQ_FOREACH (flow, &client->flows, link)
        flow_fail(flow, why ? why : &left);
    stream_give(client->stream, &deaf, NULL);
    client->task.run = finish;
    loop_defer(client->worker->loop, &client->task);
}

void client_fail(struct client *client, enum stream_closing how, enum reason reason,
                 const char *message)
{
    struct refusal why;

    refusal_set(&why, reason, "%s", message);
    client_close(client, how, &why);
}

void client_review(struct client *client)
{
    if (client->closed)
        return;

    const struct sandbox *sandbox = snapshot_sandbox(client->worker->snapshot, client->sandbox->id);
    struct flow *flow;

    if (!sandbox) {
        client_fail(client, CLOSE_DROP, REASON_REVOKED, "the sandbox was removed");
    } else if (sandbox->paused_by && !client->sandbox->paused_by) {
        client_fail(client, CLOSE_DROP, REASON_REVOKED, "the sandbox was paused");
    } else if (client->via != VIA_TRANSPARENT &&
               !slice_equals(sandbox->token, client->sandbox->token)) {
        client_fail(client, CLOSE_DROP, REASON_REVOKED, "the sandbox has a new token");
    } else {
        client->sandbox = sandbox;
        TAILQ_FOREACH (flow, &client->flows, link)
            flow_review(flow);
    }
}

#include "proxy/core/raw_relay.h"

#include <stdlib.h>

struct relay {
    struct leg leg;
    struct stream *stream;
    struct client *client; /* set for the front leg, whose stream is the client's */
    enum direction incoming;
    bool screening, withholding, unwritable;
};

static struct relay *relay_of(struct leg *leg)
{
    return CONTAINER_OF(leg, struct relay, leg);
}

static size_t on_data(struct stream *stream, struct slice bytes)
{
    struct relay *relay = stream->owner;
    struct flow *flow = relay->leg.flow;

    if (relay->screening && !flow->closed) {
        relay->screening = relay->withholding = !flow->ops->screen(flow, bytes);
        if (relay->screening)
            return 0;
    }
    if (!flow_data(flow, relay->incoming, bytes))
        stream_pause(stream);
    return bytes.length;
}

static bool on_readable(struct stream *stream)
{
    struct relay *relay = stream->owner;
    struct flow *flow = relay->leg.flow;
    struct stream *other = relay_of(flow->sources[!relay->incoming])->stream;
    size_t most = relay->screening ? 0 : flow_allowance(flow, relay->incoming, IO_PIPE_SIZE);

    if (most == 0 || !stream_can_splice(stream, other))
        return false;

    struct pipe *pipe = stream_splice_in(stream, most);

    if (!pipe)
        return stream->end != STREAM_OPEN;
    if (!stream_splice_out(other, pipe, flow_spend(flow, relay->incoming, pipe->length))) {
        flow_congested(flow, relay->incoming);
        stream_pause(stream);
    }
    return true;
}

static void break_flow(const struct relay *relay)
{
    struct flow *flow = relay->leg.flow;

    if (relay->client)
        flow_abort(flow, REASON_CLIENT_CLOSED, "the client left: %s", relay->stream->error);
    else
        flow_abort(flow, REASON_ORIGIN_CLOSED, "%s left: %s", flow->destination.host.text,
                   relay->stream->error);
}

static void on_ended(struct stream *stream)
{
    struct relay *relay = stream->owner;

    if (stream->end == STREAM_BROKEN)
        break_flow(relay);
    else if (relay->withholding)
        flow_abort(relay->leg.flow, REASON_BAD_REQUEST, "the ClientHello was never completed");
    else
        flow_end(relay->leg.flow, relay->incoming, NULL, stream->end == STREAM_FINISHED);
    /* Bytes for it would wait for ever, and hide the end of the other side behind them. */
    if (relay->unwritable)
        break_flow(relay);
}

/* What the peer sent before it left is still owed to the other side. */
static void on_unwritable(struct stream *stream)
{
    struct relay *relay = stream->owner;

    relay->unwritable = true;
    if (relay->leg.flow->lanes[relay->incoming].ending)
        break_flow(relay);
}

static void on_drained(struct stream *stream)
{
    const struct relay *relay = stream->owner;

    flow_drained(relay->leg.flow, !relay->incoming);
}

static bool take_data(struct leg *leg, struct slice bytes)
{
    return stream_write(relay_of(leg)->stream, bytes);
}

static void take_end(struct leg *leg, const struct http_fields *trailers, bool clean)
{
    (void)trailers;
    stream_shutdown(relay_of(leg)->stream, clean);
}

static void take_credit(struct leg *leg)
{
    stream_resume(relay_of(leg)->stream);
}

static void release(struct leg *leg, enum ending ending)
{
    static const enum stream_closing ways[] = {
        [ENDING_DONE] = CLOSE_CUT, [ENDING_ABORT] = CLOSE_RESET, [ENDING_DROP] = CLOSE_DROP};
    struct relay *relay = relay_of(leg);

    if (relay->client)
        client_close(relay->client, ways[ending], NULL);
    else
        stream_close(relay->stream, ways[ending]);
    free(relay);
}

static struct relay *join(struct flow *flow, enum direction incoming, struct stream *stream)
{
    static const struct leg_ops ops = {
        .data = take_data, .end = take_end, .credit = take_credit, .release = release};
    struct relay *relay = xcalloc(1, sizeof(*relay));

    relay->leg.ops = &ops;
    relay->stream = stream;
    relay->incoming = incoming;
    flow_join(flow, incoming, &relay->leg);
    return relay;
}

void relay_start(struct flow *flow, struct stream *origin)
{
    static const struct stream_handler handler = {
        .data = on_data,
        .ended = on_ended,
        .drained = on_drained,
        .unwritable = on_unwritable,
        .readable = on_readable,
    };
    static const struct client_ops relaying;
    struct relay *front = join(flow, UPLOAD, flow->client->stream);

    front->client = flow->client;
    front->screening = flow->ops->screen != NULL;
    timer_stop(&flow->client->timer);
    client_hand_over(flow->client, &relaying, front, &handler);
    stream_give(origin, &handler, join(flow, DOWNLOAD, origin));
    flow_open(flow, UPLOAD);
    flow_open(flow, DOWNLOAD);
}

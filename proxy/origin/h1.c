/* An origin connection that speaks HTTP/1, to one exchange at a time. */
#include "proxy/origin/origin.h"

#include <stdlib.h>

#include "proxy/core/advice.h"
#include "proxy/core/gate.h"
#include "proxy/http/h1_leg.h"
#include "proxy/io/tls_context.h"
#include "proxy/wire/http1.h"

struct h1_origin {
    struct origin origin;
    struct h1_leg h1;
    struct worker *worker;
    bool forwarding;
    enum { UNASKED, ASKED, ANSWERING, ANSWERED } stage;
    bool heard;   /* some byte of an answer */
    bool hung_up; /* the client has, perhaps before all of its request had gone on */
    bool spoiled; /* it cannot be used again */
};

static struct h1_origin *connection_of(struct leg *leg)
{
    return CONTAINER_OF(h1_leg_of(leg), struct h1_origin, h1);
}

static struct stream *dismantle(struct h1_origin *connection)
{
    struct stream *stream = connection->h1.stream;

    /* The session's place goes with the pool's record of this connection. */
    if (stream->ssl)
        tls_stop_keeping_sessions(stream->ssl);
    pool_forget(&connection->origin);
    http1_body_free(&connection->h1.body);
    free(connection);
    return stream;
}

static void lose(struct h1_origin *connection, enum reason reason, const char *cause)
{
    struct exchange *exchange = exchange_of(&connection->h1.leg);
    bool stale = connection->origin.reused && !connection->heard;

    if (exchange) {
        exchange_lose_origin(exchange, stale ? LOSS_STALE : LOSS_FINAL, reason, cause);
        advice_for_tls_failure(&exchange->flow, connection->h1.stream);
    }
    stream_close(dismantle(connection), CLOSE_DROP);
}

/* The client may be able to read what we cannot. No rule tunnels a request for a whole URL. */
static void give_up_reading(struct h1_origin *connection, const char *problem)
{
    struct flow *flow = connection->h1.leg.flow;

    lose(connection, REASON_BAD_RESPONSE, problem);
    if (flow && flow->refusal.reason == REASON_BAD_RESPONSE && flow->client->via != VIA_HTTP &&
        host_equals(&flow->client->destination.host, &flow->destination.host))
        gate_offer_tunnel(flow->client,
                          flow->client->mode == MODE_INTERCEPT ? ACTION_BYPASS : ACTION_TCP,
                          &flow->refusal);
}

static size_t read_head(struct h1_origin *connection, struct slice bytes)
{
    struct h1_leg *h1 = &connection->h1;
    struct exchange *exchange = exchange_of(&h1->leg);
    size_t most = connection->worker->settings->limits.head_bytes;
    size_t length = http1_measure_head(slice_take(bytes, most), &h1->scanned);
    struct http_head response = {0};
    const char *problem = "its head is too large";

    connection->heard = true;
    if (length == 0 && bytes.length < most)
        return 0;
    if (length)
        problem =
            http1_parse_response(slice_take(bytes, length),
                                 http_method_is(&exchange->request, SLICE("HEAD")), &response);
    if (!problem && connection->forwarding && response.status == 407)
        flow_abort(&exchange->flow, REASON_CONNECT_FAILED,
                   "the upstream proxy answered 407; check the credentials in --upstream-proxy");
    if (problem) {
        give_up_reading(connection, problem);
    } else {
        exchange_respond(exchange, &response);
        if (response.status == 101) {
            stream_pause(h1->stream);
        } else if (response.status >= 200) {
            connection->spoiled |= response.closes || response.mended;
            http1_body_begin(&h1->body, &response);
            connection->stage = h1_leg_is_receiving(h1) ? ANSWERING : ANSWERED;
            if (connection->stage == ANSWERED)
                flow_end(&exchange->flow, DOWNLOAD, NULL, true);
        }
    }
    http_head_free(&response);
    return length;
}

static size_t read_body(struct h1_origin *connection, struct slice bytes)
{
    size_t used = h1_leg_receive(&connection->h1, bytes);

    if (connection->h1.body.problem)
        give_up_reading(connection, connection->h1.body.problem);
    else if (!h1_leg_is_receiving(&connection->h1))
        connection->stage = ANSWERED;
    return used;
}

static size_t on_data(struct stream *stream, struct slice bytes)
{
    struct h1_origin *connection = stream->owner;

    if (connection->stage == ASKED)
        return read_head(connection, bytes);
    if (connection->stage == ANSWERING)
        return read_body(connection, bytes);
    lose(connection, REASON_BAD_RESPONSE, "it spoke without being asked");
    return bytes.length;
}

static void on_ended(struct stream *stream)
{
    struct h1_origin *connection = stream->owner;

    if (connection->h1.body.state == BODY_UNTIL_CLOSE && stream->end != STREAM_BROKEN)
        flow_end(connection->h1.leg.flow, DOWNLOAD, NULL, stream->end == STREAM_FINISHED);
    lose(connection, REASON_ORIGIN_CLOSED, stream->error);
}

static void on_drained(struct stream *stream)
{
    const struct h1_origin *connection = stream->owner;

    if (connection->h1.leg.flow)
        flow_drained(connection->h1.leg.flow, UPLOAD);
}

static void send_head(struct leg *leg, const struct http_head *request)
{
    struct h1_origin *connection = connection_of(leg);
    const struct destination *destination = &leg->flow->destination;
    struct buffer *text = io_scratch(connection->worker->io);
    struct http1_parent parent = {0};
    char authority[AUTHORITY_TEXT_SIZE];

    if (connection->forwarding)
        parent = (struct http1_parent){
            slice_of(authority_format(&destination->host,
                                      destination->port == 80 ? 0 : destination->port, authority)),
            slice_of(connection->worker->settings->parent.authorization)};
    http1_write_request(text, request, connection->forwarding ? &parent : NULL);
    h1_leg_send_head(&connection->h1, text, request->framing);
    connection->stage = ASKED;
}

/* The origin learns it as it would without us, and decides whether to go on. */
static void hang_up(struct leg *leg)
{
    struct h1_origin *connection = connection_of(leg);

    connection->hung_up = connection->spoiled = true;
    if (connection->h1.sent_all)
        stream_shutdown(connection->h1.stream, false);
}

static void send_end(struct leg *leg, const struct http_fields *trailers, bool clean)
{
    h1_leg_send_end(leg, trailers, clean);
    if (connection_of(leg)->hung_up)
        hang_up(leg);
}

static void release(struct leg *leg, enum ending ending)
{
    struct h1_origin *connection = connection_of(leg);
    struct stream *stream = connection->h1.stream;
    bool whole =
        connection->stage == UNASKED || (connection->stage == ANSWERED && connection->h1.sent_all);

    if (ending == ENDING_DROP || !whole) {
        stream_close(dismantle(connection), ending == ENDING_DROP ? CLOSE_DROP : CLOSE_RESET);
    } else if (connection->spoiled || connection->h1.body.mended || stream_is_congested(stream) ||
               stream_has_unread(stream)) {
        stream_close(dismantle(connection), CLOSE_FINISH);
    } else {
        connection->stage = UNASKED;
        connection->heard = false;
        stream_resume(stream);
        pool_rest(&connection->origin);
    }
}

static struct stream *surrender(struct leg *leg)
{
    return dismantle(connection_of(leg));
}

/* A request that cannot be repeated is worth a look at whether the origin has just left. */
static bool has_room(struct origin *origin, const struct exchange *exchange)
{
    const struct stream *stream = CONTAINER_OF(origin, struct h1_origin, origin)->h1.stream;

    if (http_only_reads(&exchange->request))
        return stream->end == STREAM_OPEN;
    return !stream_peer_has_left(stream);
}

static struct leg *lend(struct origin *origin)
{
    return &CONTAINER_OF(origin, struct h1_origin, origin)->h1.leg;
}

static void close_idle(struct origin *origin)
{
    stream_close(dismantle(CONTAINER_OF(origin, struct h1_origin, origin)), CLOSE_FINISH);
}

struct origin *h1_origin_new(struct worker *worker, struct stream *stream, bool forwarding)
{
    static const struct leg_ops leg_ops = {
        .head = send_head,
        .data = h1_leg_send_data,
        .end = send_end,
        .credit = h1_leg_credit,
        .release = release,
        .surrender = surrender,
        .hang_up = hang_up,
    };
    static const struct origin_ops ops = {.has_room = has_room, .lend = lend, .close = close_idle};
    /* No `unwritable`: an origin may answer, and close, before it has read the request. */
    static const struct stream_handler handler = {
        .data = on_data, .ended = on_ended, .drained = on_drained};
    struct h1_origin *connection = xcalloc(1, sizeof(*connection));

    connection->origin.ops = &ops;
    connection->h1 = (struct h1_leg){.leg.ops = &leg_ops, .stream = stream, .incoming = DOWNLOAD};
    connection->worker = worker;
    connection->forwarding = forwarding;
    if (stream->ssl)
        tls_allow_renegotiation(stream->ssl);
    stream_give(stream, &handler, connection);
    return &connection->origin;
}

#include "proxy/front/h1.h"

#include <stdlib.h>

#include "common/units.h"
#include "proxy/core/denial.h"
#include "proxy/core/exchange.h"
#include "proxy/front/proxy_request.h"
#include "proxy/http/h1_leg.h"
#include "proxy/wire/http1.h"

/* Many clients read no answer until they have sent their whole body, so that of a request which has
 * been answered is read and dropped, within these bounds. */
enum { DRAIN_MAX = 1024 * 1024 * 1024, DRAIN_MS = 30000 };

struct h1_front {
    struct h1_leg h1;
    struct client *client;
    bool head_begun;
    size_t drained;
    bool retiring; /* the next response is the last */
    bool idle;     /* no request has come since retire() was last called */

    /* Of the request being served. */
    enum http_version version;
    bool answers_head, expects_continue, keeps_alive;
    bool closes; /* it is the last */
};

static struct h1_front *front_of(struct leg *leg)
{
    return CONTAINER_OF(h1_leg_of(leg), struct h1_front, h1);
}

static void await_request(struct h1_front *front)
{
    struct client *client = front->client;

    if (front->closes) {
        client_close(client, CLOSE_FINISH, NULL);
        return;
    }
    timer_set(&client->timer, client->worker->settings->timeouts.client_idle_ms);
    stream_resume(client->stream);
}

static void refuse_last(struct h1_front *front, struct http_head *request,
                        const struct refusal *refusal)
{
    front->closes = true;
    stream_pause(front->h1.stream);
    exchange_refuse(front->client, &front->h1.leg, request, refusal);
}

static void remember_request(struct h1_front *front, const struct http_head *request)
{
    front->head_begun = front->idle = false;
    front->drained = 0;
    front->version = request->version;
    front->answers_head = http_method_is(request, SLICE("HEAD"));
    front->expects_continue = http_fields_find(&request->fields, SLICE("expect")) != NULL;
    front->keeps_alive = request->keeps_alive;
    front->closes |= request->closes;
}

static void begin_request(struct h1_front *front, struct http_head *request)
{
    struct client *client = front->client;
    struct refusal refusal;
    enum proxy_request kind = client->via == VIA_HTTP
                                  ? proxy_request_take(client, request, &refusal)
                                  : PROXY_REQUEST_FORWARD;

    if (kind == PROXY_REQUEST_CONNECTED)
        return; /* the client has moved on, and `front` is gone */
    http1_body_begin(&front->h1.body, request);
    if (kind == PROXY_REQUEST_FORWARD) {
        exchange_start(client, &front->h1.leg, request);
    } else {
        front->closes |= refusal.reason != REASON_TOKEN_REQUIRED;
        exchange_refuse(client, &front->h1.leg, request, &refusal);
    }
    if (!h1_leg_is_receiving(&front->h1))
        flow_end(front->h1.leg.flow, UPLOAD, NULL, true);
}

static size_t read_head(struct h1_front *front, struct slice bytes)
{
    const struct settings *settings = front->client->worker->settings;
    size_t most = settings->limits.head_bytes;
    struct http_head request = {0};
    struct refusal refusal;
    char limit[SIZE_TEXT_SIZE];

    /* RFC 9112, section 2.2. */
    if (slice_starts_with(bytes, SLICE("\r\n")))
        return 2;

    size_t length = http1_measure_head(slice_take(bytes, most), &front->h1.scanned);

    if (length == 0 && bytes.length < most) {
        if (!front->head_begun)
            timer_set(&front->client->timer, settings->timeouts.head_ms);
        front->head_begun = true;
        return 0;
    }

    const char *problem = length ? http1_parse_request(slice_take(bytes, length), &request) : NULL;

    remember_request(front, &request);
    if (length == 0)
        refusal_set(&refusal, REASON_HEAD_TOO_LARGE,
                    "the request's head is larger than %s, the daemon's setting head_bytes",
                    size_format(most, limit));
    else if (problem)
        refusal_set(&refusal, REASON_BAD_REQUEST, "malformed request: %s", problem);
    if (length == 0 || problem)
        refuse_last(front, &request, &refusal);
    else
        begin_request(front, &request);
    http_head_free(&request);
    return length;
}

static size_t read_body(struct h1_front *front, struct slice bytes)
{
    struct h1_leg *h1 = &front->h1;
    size_t used = h1_leg_receive(h1, bytes);

    if (h1->leg.flow && h1->body.problem) {
        front->closes = true;
        stream_pause(h1->stream);
        flow_abort(h1->leg.flow, REASON_BAD_REQUEST, "malformed request: %s", h1->body.problem);
    } else if (!h1->leg.flow) {
        front->drained += used;
        front->closes |= h1->body.problem || front->drained > DRAIN_MAX;
        if (!h1_leg_is_receiving(h1) || h1->body.problem || front->drained > DRAIN_MAX)
            await_request(front);
    }
    return used;
}

static size_t on_data(struct stream *stream, struct slice bytes)
{
    struct h1_front *front = stream->owner;

    if (h1_leg_is_receiving(&front->h1))
        return read_body(front, bytes);
    if (!front->h1.leg.flow && !stream_is_congested(stream))
        return read_head(front, bytes);
    /* A pipelined request waits until the answer to the one before it is on its way. */
    stream_pause(stream);
    return 0;
}

static void on_ended(struct stream *stream)
{
    struct h1_front *front = stream->owner;
    struct flow *flow = front->h1.leg.flow;

    if (flow && stream->end == STREAM_FINISHED && !h1_leg_is_receiving(&front->h1)) {
        front->closes = true;
        exchange_hang_up(exchange_of(&front->h1.leg));
    } else if (flow && !flow->closed && !flow->lanes[DOWNLOAD].ended) {
        client_close(front->client, CLOSE_RESET, NULL);
    } else if (flow) {
        front->closes = true;
        http1_body_free(&front->h1.body);
        flow_abort(flow, REASON_CLIENT_CLOSED, "the client closed the connection");
    } else if (front->head_begun) {
        client_fail(front->client, CLOSE_CUT, REASON_BAD_REQUEST,
                    "the request was never completed");
    } else {
        client_close(front->client, stream->end == STREAM_FINISHED ? CLOSE_FINISH : CLOSE_CUT,
                     NULL);
    }
}

static void on_unwritable(struct stream *stream)
{
    const struct h1_front *front = stream->owner;

    client_close(front->client, CLOSE_DROP, NULL);
}

static void on_drained(struct stream *stream)
{
    struct h1_front *front = stream->owner;

    if (front->h1.leg.flow)
        flow_drained(front->h1.leg.flow, DOWNLOAD);
    else
        stream_resume(stream);
}

static void send_head(struct leg *leg, const struct http_head *response)
{
    struct h1_front *front = front_of(leg);
    struct buffer *text = io_scratch(front->client->worker->io);
    struct http_head head = *response;

    if (response->status < 200 && front->version == HTTP_1_0)
        return;
    if (response->status == 100)
        front->expects_continue = false;
    if (head.framing == FRAMING_MARKED && front->version == HTTP_1_0)
        head.framing = FRAMING_CLOSE;
    if (response->status >= 200) {
        /* A body that was never asked for may or may not come, so nothing can follow it. */
        bool unsure = h1_leg_is_receiving(&front->h1) &&
                      (front->expects_continue || front->h1.body.remaining > DRAIN_MAX);

        front->closes |=
            head.framing == FRAMING_CLOSE || unsure || front->client->refused || front->retiring;
    }
    head.closes = front->closes && response->status >= 200;
    head.keeps_alive = front->keeps_alive && response->status >= 200;
    http1_write_response(text, &head, front->answers_head);
    h1_leg_send_head(&front->h1, text, head.framing);
}

/* Where a body ends with the connection, only a reset, or TLS, can say that it did not. */
static enum stream_closing how_to_abort(const struct h1_leg *h1, enum ending ending)
{
    if (ending == ENDING_DROP)
        return CLOSE_DROP;
    if (h1->framing != FRAMING_CLOSE || (h1->sent_all && h1->stream->secure))
        return CLOSE_CUT;
    return CLOSE_RESET;
}

static void release_leg(struct leg *leg, enum ending ending)
{
    struct h1_front *front = front_of(leg);
    struct h1_leg *h1 = &front->h1;

    if (front->client->closed)
        return;
    if (ending != ENDING_DONE || !h1->sent_clean) {
        client_close(front->client, how_to_abort(h1, ending), NULL);
    } else if (h1_leg_is_receiving(h1) && !h1->body.problem && h1->framing != FRAMING_CLOSE &&
               !front->expects_continue) {
        timer_set(&front->client->timer, DRAIN_MS);
        stream_resume(h1->stream);
    } else {
        front->closes |= h1_leg_is_receiving(h1);
        await_request(front);
    }
}

/* A client takes a close before any answer as leave to try again (RFC 9112, section 9.3.1). */
static bool break_off(struct leg *leg)
{
    return leg->flow->refusal.cause == CAUSE_UNPROCESSED;
}

static struct stream *surrender(struct leg *leg)
{
    return h1_leg_of(leg)->stream;
}

static void on_timeout(struct client *client)
{
    const struct h1_front *front = client->front;
    struct refusal refusal;

    if (front->h1.leg.flow)
        return;
    refusal_set(&refusal, REASON_TIMEOUT, "the request's head took too long to arrive");
    refusal.cause = CAUSE_SLOW_CLIENT;
    if (front->head_begun)
        denial_write_last(&refusal, client);
    client_close(client, CLOSE_FINISH, front->head_begun ? &refusal : NULL);
}

static void wind_down(struct client *client)
{
    struct h1_front *front = client->front;

    front->closes = true;
    if (!front->h1.leg.flow && !front->head_begun)
        client_close(client, CLOSE_FINISH, NULL);
}

/* Closing at once could cross a request on its way, so a busy client is told in a response. */
static void retire(struct client *client)
{
    struct h1_front *front = client->front;
    bool was_idle = front->idle;

    front->retiring = true;
    front->idle = !front->h1.leg.flow && !front->head_begun && !h1_leg_is_receiving(&front->h1);
    if (was_idle && front->idle)
        client_close(client, CLOSE_FINISH, NULL);
}

static void release(struct client *client)
{
    struct h1_front *front = client->front;

    http1_body_free(&front->h1.body);
    free(front);
}

void h1_front_start(struct client *client)
{
    static const struct leg_ops leg_ops = {
        .head = send_head,
        .data = h1_leg_send_data,
        .end = h1_leg_send_end,
        .credit = h1_leg_credit,
        .release = release_leg,
        .break_off = break_off,
        .surrender = surrender,
    };
    static const struct stream_handler handler = {
        .data = on_data, .ended = on_ended, .drained = on_drained, .unwritable = on_unwritable};
    static const struct client_ops ops = {on_timeout, wind_down, release, retire};
    struct h1_front *front = xcalloc(1, sizeof(*front));

    front->h1 = (struct h1_leg){.leg.ops = &leg_ops, .stream = client->stream, .incoming = UPLOAD};
    front->client = client;
    client_hand_over(client, &ops, front, &handler);
}

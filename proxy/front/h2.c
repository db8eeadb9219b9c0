#include "proxy/front/h2.h"

#include <stdlib.h>

#include "common/units.h"
#include "proxy/core/denial.h"
#include "proxy/core/exchange.h"
#include "proxy/http/h2.h"

struct h2_front {
    struct h2_link link;
    struct client *client;
    int64_t busy_ms; /* when it was last known not to be idle */
    enum { STAYING, RETIRING, WARNED, GONE } retirement;
};

static struct h2_front *front_of(struct h2_link *link)
{
    return CONTAINER_OF(link, struct h2_front, link);
}

static struct client *client_of(struct h2_link *link)
{
    return front_of(link)->client;
}

/* The request may go on in HTTP/1, where these would change the meaning of its first line. */
static const char *check_request_line(const struct http_head *request)
{
    if (!http_is_token(request->method))
        return "the method holds a forbidden character";
    if (http_method_is(request, SLICE("CONNECT")) ||
        (http_method_is(request, SLICE("OPTIONS")) && slice_equals(request->target, SLICE("*"))))
        return NULL;
    if (!http_is_target(request->target) || request->target.data[0] != '/')
        return "the path does not start with '/', or holds a space or a fragment";
    return NULL;
}

static void on_head(struct h2_leg *leg)
{
    struct client *client = client_of(leg->link);
    const char *problem = leg->problem ? leg->problem : check_request_line(&leg->head);
    struct refusal refusal;
    char limit[SIZE_TEXT_SIZE];

    if (leg->link->offence)
        return;
    /* This connection can only ever be refused, but the next may fare better. */
    if (client->refused)
        h2_link_go_away(leg->link);
    if (!leg->oversized && !problem) {
        exchange_start(client, &leg->leg, &leg->head);
        return;
    }
    if (leg->oversized)
        refusal_set(&refusal, REASON_HEAD_TOO_LARGE,
                    "the request's head is larger than %s, the daemon's setting head_bytes",
                    size_format(client->worker->settings->limits.head_bytes, limit));
    else
        refusal_set(&refusal, REASON_BAD_REQUEST, "malformed request: %s", problem);
    exchange_refuse(client, &leg->leg, &leg->head, &refusal);
}

static void on_reset(struct h2_leg *leg, uint32_t code)
{
    struct client *client = client_of(leg->link);
    struct refusal refusal;

    /* nghttp2 resets a stream by itself when a body and its length disagree, which is also how curl
     * breaks off an upload that has been answered. */
    if (!leg->sent_all && (leg->problem || code == NGHTTP2_PROTOCOL_ERROR))
        refusal_set(&refusal, REASON_BAD_REQUEST, "malformed request: %s",
                    leg->problem ? leg->problem : "its stream broke the protocol");
    else
        refusal_set(&refusal, REASON_CLIENT_CLOSED, "the client reset the stream: %s",
                    nghttp2_http2_strerror(code));

    if (leg->leg.flow)
        flow_fail(leg->leg.flow, &refusal);
    else if (!leg->has_head && !client->closed)
        exchange_refuse(client, &leg->leg, &leg->head, &refusal);
}

static void on_ended(struct h2_link *link, const char *cause, bool blamed)
{
    struct client *client = client_of(link);
    struct refusal refusal;
    struct h2_leg *leg;
    bool broke_off = false;

    /* From 1.67, nghttp2 ends the connection where it reset the stream of an answered upload. */
    TAILQ_FOREACH (leg, &link->legs, siblings) {
        broke_off |= leg->sent_all && !leg->received_all;
        if (blamed && leg->sent_all && leg->leg.flow)
            on_reset(leg, NGHTTP2_PROTOCOL_ERROR);
    }
    refusal_set(&refusal, REASON_BAD_REQUEST, "HTTP/2 error: %s", blamed ? cause : "");
    client_close(client, link->stream->end == STREAM_OPEN ? CLOSE_FINISH : CLOSE_CUT,
                 blamed && !broke_off ? &refusal : NULL);
}

static void note_busy(struct h2_link *link)
{
    front_of(link)->busy_ms = loop_now_ms(link->worker->loop);
}

/* The client's preface counts as one. No other frame can come in the midst of either. */
static bool is_amid_head(const struct h2_link *link)
{
    const struct h2_leg *leg;

    TAILQ_FOREACH (leg, &link->legs, siblings)
        if (!leg->has_head && !leg->closed)
            return true;
    return !link->heard_settings;
}

/* The end of a response may outlast its flow, and its reader gets the same patience. */
static bool is_being_read(const struct h2_link *link)
{
    const struct timeouts *timeouts = &link->worker->settings->timeouts;
    int64_t still_ms = loop_now_ms(link->worker->loop) - link->sent_ms;
    const struct h2_leg *leg;

    TAILQ_FOREACH (leg, &link->legs, siblings)
        if (leg->holds_end || (buffer_length(&leg->out) && still_ms < timeouts->stall_ms))
            return true;
    return false;
}

/* It looks once in each head timeout, so that no request has to set a timer. */
static void check_deadlines(struct client *client)
{
    struct h2_link *link = client->front;
    const struct timeouts *timeouts = &link->worker->settings->timeouts;
    int64_t now_ms = loop_now_ms(link->worker->loop);

    if (!TAILQ_EMPTY(&client->flows) || is_being_read(link))
        note_busy(link);

    int64_t head_left_ms =
        timeouts->head_ms - (is_amid_head(link) ? now_ms - link->head_began_ms : 0);
    int64_t idle_left_ms = timeouts->client_idle_ms - (now_ms - front_of(link)->busy_ms);

    if (head_left_ms > 0 && idle_left_ms > 0) {
        timer_set(&client->timer, head_left_ms < idle_left_ms ? head_left_ms : idle_left_ms);
        return;
    }
    h2_link_go_away(link);
    if (head_left_ms > 0)
        client_close(client, CLOSE_FINISH, NULL);
    else
        client_fail(client, CLOSE_FINISH, REASON_TIMEOUT,
                    "the request's head took too long to arrive");
}

/* gRPC takes its status from the code of a reset, and has no code for a lost connection. */
static bool break_off(struct leg *base)
{
    struct h2_leg *leg = h2_leg_of(base);
    const struct exchange *exchange = exchange_of(base);
    const struct refusal *refusal = &exchange->flow.refusal;
    bool grpc = http_is_grpc(&exchange->request);
    struct http_fields trailers = {0};

    if (refusal->cause == CAUSE_UNPROCESSED) {
        leg->reset_code = NGHTTP2_REFUSED_STREAM;
        return true;
    }
    if (exchange->origin_reset && (grpc || exchange->status)) {
        leg->reset_code = exchange->origin_reset;
        return true;
    }
    if (!grpc || exchange->status != 200 || exchange->whole_download ||
        flow_ending(&exchange->flow) != ENDING_ABORT)
        return false;
    denial_add_grpc_status(&trailers, refusal);
    h2_leg_send_end(base, &trailers, true);
    http_fields_free(&trailers);
    return true;
}

static void release_leg(struct leg *leg, enum ending ending)
{
    note_busy(h2_leg_of(leg)->link);
    h2_leg_release(leg, ending);
}

static void wind_down(struct client *client)
{
    h2_link_go_away(client->front);
}

/* RFC 9113, section 6.8: the first GOAWAY refuses no request that is on its way. A new connection
 * gets time for its first request. */
static void retire(struct client *client)
{
    struct h2_link *link = client->front;
    struct h2_front *front = front_of(link);

    if (front->retirement == WARNED) {
        h2_link_go_away(link);
        front->retirement = GONE;
    } else if (front->retirement == STAYING &&
               nghttp2_session_get_last_proc_stream_id(link->session) == 0) {
        front->retirement = RETIRING;
    } else if (front->retirement != GONE) {
        nghttp2_submit_shutdown_notice(link->session);
        h2_link_wake(link);
        front->retirement = WARNED;
    }
}

static void release(struct client *client)
{
    struct h2_link *link = client->front;

    h2_link_free(link);
    free(front_of(link));
}

void h2_front_start(struct client *client)
{
    static const struct leg_ops leg_ops = {
        .head = h2_leg_send_head,
        .data = h2_leg_send_data,
        .end = h2_leg_send_end,
        .credit = h2_leg_credit,
        .release = release_leg,
        .break_off = break_off,
    };
    static const struct h2_role role = {
        .incoming = UPLOAD, .ops = &leg_ops, .head = on_head, .reset = on_reset, .ended = on_ended};
    static const struct client_ops ops = {check_deadlines, wind_down, release, retire};
    struct h2_front *front = xcalloc(1, sizeof(*front));

    front->client = client;
    h2_link_init(&front->link, &role, client->worker, client->stream);
    client_hand_over(client, &ops, &front->link, &h2_handler);
    note_busy(&front->link);
    check_deadlines(client);
}

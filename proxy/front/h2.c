#include "proxy/front/h2.h"

#include <stdlib.h>

#include "common/units.h"
#include "proxy/core/exchange.h"
#include "proxy/core/h2.h"

struct h2_front {
    struct h2_link link;
    struct client *client;
};

static struct client *client_of(struct h2_link *link)
{
    return CONTAINER_OF(link, struct h2_front, link)->client;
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
        refusal_set(&refusal, REASON_HEAD_TOO_LARGE, "the request's head is larger than %s",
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

    refusal_set(&refusal, REASON_BAD_REQUEST, "HTTP/2 error: %s", blamed ? cause : "");
    client_close(client, link->stream->end == STREAM_OPEN ? CLOSE_FINISH : CLOSE_CUT,
                 blamed ? &refusal : NULL);
}

static void restart_idle_timer(struct h2_link *link)
{
    timer_set(&client_of(link)->timer, link->worker->settings->timeouts.client_idle_ms);
}

/* The end of a response may outlast its flow, and its reader gets the same patience. */
static bool is_being_read(const struct h2_link *link)
{
    const struct timeouts *timeouts = &link->worker->settings->timeouts;
    int64_t still_ms = loop_now_ms(link->worker->loop) - link->sent_ms;
    const struct h2_leg *leg;

    TAILQ_FOREACH (leg, &link->legs, siblings)
        if (buffer_length(&leg->out) && still_ms < timeouts->stall_ms)
            return true;
    return false;
}

static void on_timeout(struct client *client)
{
    struct h2_link *link = client->front;

    if (!TAILQ_EMPTY(&client->flows) || is_being_read(link)) {
        restart_idle_timer(link);
        return;
    }
    h2_link_go_away(link);
    client_close(client, CLOSE_FINISH, NULL);
}

static void release_leg(struct leg *leg, enum ending ending)
{
    restart_idle_timer(h2_leg_of(leg)->link);
    h2_leg_release(leg, ending);
}

static void wind_down(struct client *client)
{
    h2_link_go_away(client->front);
}

static void release(struct client *client)
{
    struct h2_link *link = client->front;

    h2_link_free(link);
    free(CONTAINER_OF(link, struct h2_front, link));
}

void h2_front_start(struct client *client)
{
    static const struct leg_ops leg_ops = {
        .head = h2_leg_send_head,
        .data = h2_leg_send_data,
        .end = h2_leg_send_end,
        .credit = h2_leg_credit,
        .release = release_leg,
    };
    static const struct h2_role role = {
        .incoming = UPLOAD, .ops = &leg_ops, .head = on_head, .reset = on_reset, .ended = on_ended};
    static const struct client_ops ops = {on_timeout, wind_down, release};
    struct h2_front *front = xcalloc(1, sizeof(*front));

    front->client = client;
    h2_link_init(&front->link, &role, client->worker, client->stream);
    client_hand_over(client, &ops, &front->link, &h2_handler);
    restart_idle_timer(&front->link);
}

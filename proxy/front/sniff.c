#include "proxy/front/sniff_private.h"

#include <stdlib.h>

#include "proxy/core/denial.h"
#include "proxy/core/gate.h"
#include "proxy/core/tunnel.h"
#include "proxy/front/h1.h"
#include "proxy/front/h2.h"
#include "proxy/wire/http1.h"

/* How long a captured client that is denied may stay silent: it may be waiting for a banner. */
enum { DENIED_SILENCE_MS = 2000 };

static bool is_web_port(uint16_t port)
{
    return port == 80 || port == 443;
}

static void answer(struct intake *intake, const struct refusal *refusal)
{
    if (intake->answer)
        intake->answer(intake->client, refusal);
    intake->answer = NULL;
}

struct verdict intake_judge(struct intake *intake, struct refusal *refusal)
{
    return gate_judge(intake->client, &intake->client->destination, NULL, refusal);
}

void intake_announce(struct intake *intake, const struct verdict *verdict,
                     const struct refusal *refusal)
{
    if (!intake->client->awaits_name && intake->client->outcome == OUTCOME_NONE)
        client_announce(intake->client, verdict, verdict->action == ACTION_DENY ? refusal : NULL);
}

static void on_tunnel_opened(struct client *client)
{
    answer(client->front, NULL);
}

static void on_tunnel_failed(struct client *client, const struct refusal *refusal)
{
    struct intake *intake = client->front;

    if (intake->answer) {
        answer(intake, refusal);
        client_close(client, CLOSE_FINISH, refusal);
    } else if (intake->has_hello && reason_is_refusal(refusal->reason)) {
        /* A client that trusts our CA can then read why. */
        client->refused = true;
        intake_intercept(intake);
    } else {
        client_close(client, CLOSE_RESET, refusal);
    }
}

void intake_tunnel(struct intake *intake, const struct verdict *verdict)
{
    static const struct tunnel_hooks hooks = {on_tunnel_opened, on_tunnel_failed};

    stream_pause(intake->client->stream);
    timer_stop(&intake->client->timer);
    tunnel_open(intake->client, verdict, &hooks);
}

/* Ends a connection on which no request will come, with the rules' reason if they deny it. */
static void turn_away(struct intake *intake, enum stream_closing how, enum reason reason,
                      const char *behaviour)
{
    struct client *client = intake->client;
    struct refusal refusal = {0};
    struct verdict verdict = intake_judge(intake, &refusal);
    bool not_http = reason == REASON_PROTOCOL_NOT_ALLOWED;

    if (verdict.action != ACTION_DENY && reason != REASON_NONE)
        refusal_set(&refusal, reason, "the client of %s %s", client->destination.host.text,
                    behaviour);
    if (not_http &&
        (verdict.action != ACTION_DENY || (refusal.reason == REASON_NOT_ALLOWED && refusal.fix[0])))
        gate_offer_tunnel(client, ACTION_TCP, &refusal);
    if (client->outcome == OUTCOME_NONE)
        client_announce(client, &verdict, reason_is_refusal(refusal.reason) ? &refusal : NULL);
    if (how == CLOSE_FINISH && not_http)
        denial_write_last(&refusal, client);
    client_close(client, how, refusal.reason != REASON_NONE ? &refusal : NULL);
}

static void serve_http(struct intake *intake, struct slice bytes)
{
    struct client *client = intake->client;
    struct refusal refusal;

    if (!intake->has_hello) {
        struct verdict verdict = intake_judge(intake, &refusal);

        client->mode = MODE_PLAIN;
        intake_announce(intake, &verdict, &refusal);
    }
    if (slice_starts_with(bytes, SLICE("PRI * HTTP/2.0\r\n")) || client->stream->chose_h2)
        h2_front_start(client);
    else
        h1_front_start(client);
}

static size_t on_data(struct stream *stream, struct slice bytes)
{
    struct intake *intake = stream->owner;
    enum parse tls = intake->has_hello ? PARSE_ERROR : hello_detect(bytes);
    enum parse http = tls == PARSE_ERROR ? http1_detect(bytes) : PARSE_MORE;

    if (tls == PARSE_DONE)
        intake_read_hello(intake, bytes);
    else if (http == PARSE_DONE || stream->chose_h2 ||
             bytes.length >= intake->client->worker->settings->limits.head_bytes)
        serve_http(intake, bytes);
    else if (http == PARSE_ERROR)
        turn_away(intake, CLOSE_FINISH, REASON_PROTOCOL_NOT_ALLOWED, "does not speak HTTP");
    return 0;
}

static void on_ended(struct stream *stream)
{
    struct intake *intake = stream->owner;

    if (intake->has_hello)
        intake_explain_leaving(intake);
    if (stream_has_unread(stream))
        turn_away(intake, CLOSE_CUT, REASON_BAD_REQUEST, "left in the middle of its first message");
    else
        turn_away(intake, CLOSE_CUT, REASON_NONE, "");
}

static void on_secured(struct stream *stream)
{
    struct intake *intake = stream->owner;

    intake->secured_ms = loop_now_ms(intake->client->worker->loop);
}

static void on_timeout(struct client *client)
{
    struct intake *intake = client->front;
    const struct timeouts *timeouts = &client->worker->settings->timeouts;
    bool silent = !stream_has_unread(client->stream);
    int64_t idle_left_ms =
        intake->secured_ms + timeouts->client_idle_ms - loop_now_ms(client->worker->loop);

    /* Browsers connect ahead of need. */
    if (intake->secured_ms && silent && idle_left_ms > 0)
        timer_set(&client->timer,
                  idle_left_ms < timeouts->head_ms ? idle_left_ms : timeouts->head_ms);
    else if (intake->secured_ms && silent)
        client_close(client, CLOSE_FINISH, NULL);
    else if (silent && !intake->has_hello && !is_web_port(client->destination.port))
        turn_away(intake, CLOSE_RESET, REASON_PROTOCOL_NOT_ALLOWED,
                  "waits for the server to speak");
    else
        turn_away(intake, CLOSE_CUT, REASON_TIMEOUT, "took too long to send a request");
}

static void wind_down(struct client *client)
{
    if (TAILQ_EMPTY(&client->flows))
        client_close(client, CLOSE_CUT, NULL);
}

static void release(struct client *client)
{
    struct intake *intake = client->front;

    leaves_cancel(client->worker->leaves, &intake->leaf_wait);
    free(intake);
}

/* Clients hide the answer to a CONNECT, so on the web's ports a denial waits for the request. */
static bool denies_at_once(const struct client *client, const struct intake_order *order)
{
    if (!order->answer || (client->awaits_name && gate_port_has_names(client, order->port)))
        return false;
    return !is_web_port(order->port) || order->deny_at_once ||
           ruleset_denies_at_connect(&client->sandbox->rules);
}

void intake_start(struct client *client, const struct intake_order *order)
{
    static const struct stream_handler handler = {
        .data = on_data, .ended = on_ended, .secured = on_secured};
    static const struct client_ops ops = {on_timeout, wind_down, release};
    struct intake *intake = xcalloc(1, sizeof(*intake));
    int64_t patience_ms = client->worker->settings->timeouts.head_ms;
    struct refusal refusal;

    intake->client = client;
    intake->answer = order->answer;
    client_hand_over(client, &ops, intake, &handler);
    client->via = order->via;
    client->mode = MODE_NONE;
    client->outcome = OUTCOME_NONE;
    gate_aim(client, &order->host, order->port, order->via != VIA_CONNECT);

    struct verdict verdict = intake_judge(intake, &refusal);

    if (verdict.action == ACTION_TCP) {
        intake_tunnel(intake, &verdict);
    } else if (verdict.action == ACTION_DENY && denies_at_once(client, order)) {
        client_announce(client, &verdict, &refusal);
        answer(intake, &refusal);
        client_close(client, CLOSE_FINISH, &refusal);
    } else {
        if (verdict.action == ACTION_DENY && !is_web_port(order->port) &&
            patience_ms > DENIED_SILENCE_MS)
            patience_ms = DENIED_SILENCE_MS;
        answer(intake, NULL);
        timer_set(&client->timer, patience_ms);
    }
}

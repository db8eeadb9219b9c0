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

static void answer(struct sniff *sniff, const struct refusal *refusal)
{
    if (sniff->answer)
        sniff->answer(sniff->client, refusal);
    sniff->answer = NULL;
}

struct verdict sniff_judge(struct sniff *sniff, struct refusal *refusal)
{
    return gate_judge(sniff->client, &sniff->client->destination, NULL, refusal);
}

void sniff_announce(struct sniff *sniff, const struct verdict *verdict,
                    const struct refusal *refusal)
{
    if (!sniff->client->awaits_name && sniff->client->outcome == OUTCOME_NONE)
        client_announce(sniff->client, verdict, verdict->action == ACTION_DENY ? refusal : NULL);
}

static void on_tunnel_opened(struct client *client)
{
    answer(client->front, NULL);
}

static void on_tunnel_failed(struct client *client, const struct refusal *refusal)
{
    struct sniff *sniff = client->front;

    if (sniff->answer) {
        answer(sniff, refusal);
        client_close(client, CLOSE_FINISH, refusal);
    } else if (sniff->has_hello && reason_is_refusal(refusal->reason)) {
        /* A client that trusts our CA can then read why. */
        client->refused = true;
        sniff_intercept(sniff);
    } else {
        client_close(client, CLOSE_RESET, refusal);
    }
}

void sniff_tunnel(struct sniff *sniff, const struct verdict *verdict)
{
    static const struct tunnel_hooks hooks = {on_tunnel_opened, on_tunnel_failed};

    stream_pause(sniff->client->stream);
    timer_stop(&sniff->client->timer);
    tunnel_open(sniff->client, verdict, &hooks);
}

/* Ends a connection on which no request will come, with the rules' reason if they deny it. */
static void turn_away(struct sniff *sniff, enum stream_closing how, enum reason reason,
                      const char *behaviour)
{
    struct client *client = sniff->client;
    struct refusal refusal = {0};
    struct verdict verdict = sniff_judge(sniff, &refusal);
    bool not_http = reason == REASON_PROTOCOL_NOT_ALLOWED;

    if (verdict.action != ACTION_DENY && reason != REASON_NONE)
        refusal_set(&refusal, reason, "the client of %s %s", client->destination.host.text,
                    behaviour);
    if (not_http && (verdict.action != ACTION_DENY ||
                     (refusal.reason == REASON_NOT_ALLOWED && fix_exists(&refusal.fix))))
        gate_offer_tunnel(client, ACTION_TCP, &refusal);
    if (client->outcome == OUTCOME_NONE)
        client_announce(client, &verdict, reason_is_refusal(refusal.reason) ? &refusal : NULL);
    if (how == CLOSE_FINISH && not_http)
        denial_write_last(&refusal, client);
    client_close(client, how, refusal.reason != REASON_NONE ? &refusal : NULL);
}

static void serve_http(struct sniff *sniff, struct slice bytes)
{
    struct client *client = sniff->client;
    struct refusal refusal;

    if (sniff->has_hello) {
        sniff_note_trust(sniff);
    } else {
        struct verdict verdict = sniff_judge(sniff, &refusal);

        client->mode = MODE_PLAIN;
        sniff_announce(sniff, &verdict, &refusal);
    }
    if (slice_starts_with(bytes, SLICE("PRI * HTTP/2.0\r\n")) || client->stream->chose_h2)
        h2_front_start(client);
    else
        h1_front_start(client);
}

static size_t on_data(struct stream *stream, struct slice bytes)
{
    struct sniff *sniff = stream->owner;
    enum parse tls = sniff->has_hello ? PARSE_ERROR : hello_detect(bytes);
    enum parse http = tls == PARSE_ERROR ? http1_detect(bytes) : PARSE_MORE;

    if (tls == PARSE_DONE)
        sniff_read_hello(sniff, bytes);
    else if (http == PARSE_DONE || stream->chose_h2 ||
             bytes.length >= sniff->client->worker->settings->limits.head_bytes)
        serve_http(sniff, bytes);
    else if (http == PARSE_ERROR)
        turn_away(sniff, CLOSE_FINISH, REASON_PROTOCOL_NOT_ALLOWED, "does not speak HTTP");
    return 0;
}

static void on_ended(struct stream *stream)
{
    struct sniff *sniff = stream->owner;

    if (sniff->has_hello)
        sniff_explain_leaving(sniff);
    if (stream_has_unread(stream))
        turn_away(sniff, CLOSE_CUT, REASON_BAD_REQUEST, "left in the middle of its first message");
    else
        turn_away(sniff, CLOSE_CUT, REASON_NONE, "");
}

static void on_secured(struct stream *stream)
{
    struct sniff *sniff = stream->owner;

    sniff->secured_ms = loop_now_ms(sniff->client->worker->loop);
}

static void on_timeout(struct client *client)
{
    struct sniff *sniff = client->front;
    const struct timeouts *timeouts = &client->worker->settings->timeouts;
    bool silent = !stream_has_unread(client->stream);
    int64_t idle_left_ms =
        sniff->secured_ms + timeouts->client_idle_ms - loop_now_ms(client->worker->loop);

    /* Browsers connect ahead of need. */
    if (sniff->secured_ms && silent && idle_left_ms > 0)
        timer_set(&client->timer,
                  idle_left_ms < timeouts->head_ms ? idle_left_ms : timeouts->head_ms);
    else if (sniff->secured_ms && silent)
        client_close(client, CLOSE_FINISH, NULL);
    else if (silent && !sniff->has_hello && !is_web_port(client->destination.port))
        turn_away(sniff, CLOSE_RESET, REASON_PROTOCOL_NOT_ALLOWED, "waits for the server to speak");
    else
        turn_away(sniff, CLOSE_CUT, REASON_TIMEOUT, "took too long to send a request");
}

static void wind_down(struct client *client)
{
    if (TAILQ_EMPTY(&client->flows))
        client_close(client, CLOSE_CUT, NULL);
}

static void release(struct client *client)
{
    struct sniff *sniff = client->front;

    leaf_cache_cancel(client->worker->leaf_cache, &sniff->leaf_wait);
    log_queue_cancel(client->worker->log_queue, &sniff->room_wait);
    free(sniff);
}

/* Clients hide the answer to a CONNECT, so on the web's ports a denial waits for the request. */
static bool denies_at_once(const struct sniff *sniff)
{
    const struct client *client = sniff->client;
    uint16_t port = client->destination.port;

    if (!sniff->answer || (client->awaits_name && gate_port_has_names(client, port)))
        return false;
    return !is_web_port(port) || sniff->deny_at_once ||
           ruleset_denies_at_connect(&client->sandbox->rules);
}

static void judge_destination(struct sniff *sniff)
{
    struct client *client = sniff->client;
    int64_t idle_timeout_ms = client->worker->settings->timeouts.head_ms;
    struct refusal refusal;
    struct verdict verdict = sniff_judge(sniff, &refusal);

    if (verdict.action == ACTION_TCP) {
        sniff_tunnel(sniff, &verdict);
    } else if (verdict.action == ACTION_DENY && denies_at_once(sniff)) {
        client_announce(client, &verdict, &refusal);
        answer(sniff, &refusal);
        client_close(client, CLOSE_FINISH, &refusal);
    } else {
        if (verdict.action == ACTION_DENY && !is_web_port(client->destination.port) &&
            idle_timeout_ms > DENIED_SILENCE_MS)
            idle_timeout_ms = DENIED_SILENCE_MS;
        answer(sniff, NULL);
        timer_set(&client->timer, idle_timeout_ms);
    }
}

/* If the log cannot be written, the requests or the tunnel are told so. */
static void on_log_has_room(struct log_queue_wait *wait, bool available)
{
    struct sniff *sniff = CONTAINER_OF(wait, struct sniff, room_wait);

    (void)available;
    if (sniff->client->closed)
        return;
    stream_resume(sniff->client->stream);
    judge_destination(sniff);
}

/* Whatever the client does next, it will have a `connect` record. */
static void judge_when_log_has_room(struct sniff *sniff)
{
    struct client *client = sniff->client;

    if (log_queue_has_room(client->worker->log_queue, client->stream->share)) {
        judge_destination(sniff);
        return;
    }
    stream_pause(client->stream);
    timer_stop(&client->timer);
    sniff->room_wait.done = on_log_has_room;
    log_queue_await_room(client->worker->log_queue, client->stream->share, &sniff->room_wait);
}

void sniff_start(struct client *client, const struct sniff_order *order)
{
    static const struct stream_handler handler = {
        .data = on_data, .ended = on_ended, .secured = on_secured};
    static const struct client_ops ops = {on_timeout, wind_down, release, NULL};
    struct sniff *sniff = xcalloc(1, sizeof(*sniff));

    sniff->client = client;
    sniff->answer = order->answer;
    sniff->deny_at_once = order->deny_at_once;
    client_hand_over(client, &ops, sniff, &handler);
    client->via = order->via;
    client->mode = MODE_NONE;
    client->outcome = OUTCOME_NONE;
    gate_set_destination(client, &order->host, order->port, order->via != VIA_CONNECT);
    judge_when_log_has_room(sniff);
}

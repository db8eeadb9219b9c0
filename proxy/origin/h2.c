/* An origin connection that speaks HTTP/2, shared by the exchanges of one sandbox. */
#include "proxy/origin/origin.h"

#include <stdlib.h>

#include "proxy/core/advice.h"
#include "proxy/http/h2.h"

/* Beyond this many, or the origin's own limit, another connection is dialled: streams may last for
 * hours, and one client must not have to wait for another's. */
enum { STREAMS_MAX = 100 };

struct h2_origin {
    struct origin origin;
    struct h2_link link;
};

static struct h2_origin *connection_of(struct h2_link *link)
{
    return CONTAINER_OF(link, struct h2_origin, link);
}

static void on_head(struct h2_leg *leg)
{
    struct exchange *exchange = exchange_of(&leg->leg);

    if (!exchange)
        return;
    if (leg->oversized || leg->problem) {
        exchange_lose_origin(exchange, LOSS_FINAL, REASON_BAD_RESPONSE,
                             leg->problem ? leg->problem : "its head is too large");
        h2_leg_release(&leg->leg, ENDING_DROP);
        return;
    }
    if (http_method_is(&exchange->request, SLICE("HEAD")))
        leg->head.framing = FRAMING_NONE;
    exchange_respond(exchange, &leg->head);
}

/* `code` is that of a reset, or 0. */
static void heed_demand_for_http1(struct h2_leg *leg, uint32_t code)
{
    if (code == NGHTTP2_HTTP_1_1_REQUIRED || leg->link->goaway_code == NGHTTP2_HTTP_1_1_REQUIRED) {
        exchange_of(&leg->leg)->needs_http1 = true;
        pool_require_http1(&connection_of(leg->link)->origin);
    }
}

static void on_reset(struct h2_leg *leg, uint32_t code)
{
    struct exchange *exchange = exchange_of(&leg->leg);
    bool unseen = code == NGHTTP2_REFUSED_STREAM || code == NGHTTP2_HTTP_1_1_REQUIRED;

    if (!exchange)
        return;
    heed_demand_for_http1(leg, code);
    if (!unseen && !leg->problem && !exchange->flow.closed &&
        !exchange->flow.lanes[DOWNLOAD].ending)
        exchange->origin_reset = code;
    exchange_lose_origin(exchange, unseen ? LOSS_UNSEEN : LOSS_FINAL,
                         leg->problem ? REASON_BAD_RESPONSE : REASON_ORIGIN_CLOSED,
                         leg->problem ? leg->problem : nghttp2_http2_strerror(code));
}

static void dismantle(struct h2_origin *connection)
{
    struct stream *stream = connection->link.stream;

    h2_link_free(&connection->link);
    stream_close(stream, stream->end == STREAM_OPEN ? CLOSE_FINISH : CLOSE_DROP);
    pool_forget(&connection->origin);
    free(connection);
}

static void on_ended(struct h2_link *link, const char *cause, bool blamed)
{
    struct h2_origin *connection = connection_of(link);
    bool stale = connection->origin.reused || link->goaway_code == NGHTTP2_HTTP_1_1_REQUIRED;
    enum loss loss = stale && !blamed ? LOSS_STALE : LOSS_FINAL;
    struct h2_leg *leg;

    TAILQ_FOREACH (leg, &link->legs, siblings) {
        struct exchange *exchange = exchange_of(&leg->leg);

        if (!exchange)
            continue;
        heed_demand_for_http1(leg, 0);
        exchange_lose_origin(exchange, leg->sent_head ? loss : LOSS_UNSEEN,
                             blamed ? REASON_BAD_RESPONSE : REASON_ORIGIN_CLOSED, cause);
        advice_for_tls_failure(&exchange->flow, link->stream);
    }
    dismantle(connection);
}

static void on_emptied(struct h2_link *link)
{
    pool_rest(&connection_of(link)->origin);
}

/* The network may have dropped the connection, which TCP takes many minutes to find out. A client
 * that tries again must not be put on the same one. */
static void release(struct leg *base, enum ending ending)
{
    struct h2_leg *leg = h2_leg_of(base);

    leg->link->doubted |= leg->sent_head && !leg->has_head;
    h2_leg_release(base, ending);
}

static bool has_room(struct origin *origin, const struct exchange *exchange)
{
    struct h2_link *link = &CONTAINER_OF(origin, struct h2_origin, origin)->link;
    uint32_t most =
        nghttp2_session_get_remote_settings(link->session, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);

    if (link->offence || link->doubted || link->leg_count >= STREAMS_MAX ||
        (link->heard_settings && link->leg_count >= most) ||
        !nghttp2_session_check_request_allowed(link->session))
        return false;
    return link->leg_count || http_only_reads(&exchange->request) ||
           !stream_peer_has_left(link->stream);
}

static struct leg *lend(struct origin *origin)
{
    return &h2_leg_new(&CONTAINER_OF(origin, struct h2_origin, origin)->link)->leg;
}

static void close_idle(struct origin *origin)
{
    struct h2_origin *connection = CONTAINER_OF(origin, struct h2_origin, origin);

    h2_link_go_away(&connection->link);
    dismantle(connection);
}

struct origin *h2_origin_new(struct worker *worker, struct stream *stream)
{
    static const struct leg_ops leg_ops = {
        .head = h2_leg_send_head,
        .data = h2_leg_send_data,
        .end = h2_leg_send_end,
        .credit = h2_leg_credit,
        .release = release,
    };
    static const struct h2_role role = {
        .incoming = DOWNLOAD,
        .ops = &leg_ops,
        .head = on_head,
        .reset = on_reset,
        .ended = on_ended,
        .emptied = on_emptied,
    };
    static const struct origin_ops ops = {
        .has_room = has_room, .lend = lend, .close = close_idle, .multiplexes = true};
    struct h2_origin *connection = xcalloc(1, sizeof(*connection));

    connection->origin.ops = &ops;
    h2_link_init(&connection->link, &role, worker, stream);
    stream_give(stream, &h2_handler, &connection->link);
    return &connection->origin;
}

#include "proxy/front/accept.h"

#include "common/net/original_destination.h"
#include "proxy/core/denial.h"
#include "proxy/front/h1.h"
#include "proxy/front/sniff.h"
#include "proxy/front/socks5.h"
#include "proxy/wire/socks5.h"

enum { SOCKS4_VERSION = 4, TLS_HANDSHAKE = 0x16, UNIDENTIFIED_SPARED = 16 };

static size_t on_first_bytes(struct stream *stream, struct slice bytes)
{
    struct client *client = stream->owner;

    if (bytes.data[0] == SOCKS5_VERSION) {
        socks5_front_start(client);
    } else if (bytes.data[0] == SOCKS4_VERSION) {
        client_fail(client, CLOSE_FINISH, REASON_BAD_REQUEST,
                    "SOCKS4 is not spoken here; use SOCKS5");
    } else if (bytes.data[0] == TLS_HANDSHAKE) {
        client_fail(client, CLOSE_FINISH, REASON_BAD_REQUEST,
                    "the proxy's own port has no TLS; its URL starts with http://");
    } else {
        client->via = VIA_HTTP;
        h1_front_start(client);
    }
    return 0;
}

void accept_ended(struct stream *stream)
{
    if (stream_has_unread(stream))
        client_fail(stream->owner, CLOSE_CUT, REASON_BAD_REQUEST,
                    "the client left in the middle of its greeting");
    else
        client_close(stream->owner, CLOSE_CUT, NULL);
}

static void on_timeout(struct client *client)
{
    client_fail(client, CLOSE_CUT, REASON_TIMEOUT,
                "the client took too long to name a destination");
}

static void wind_down(struct client *client)
{
    client_close(client, CLOSE_CUT, NULL);
}

/* Where the client meant to go before a firewall redirected it. A jail may do without NAT, and then
 * that is the address at which it arrived. Anywhere else, a client that was not redirected is a
 * stranger who found the port. */
static bool find_original(const struct client *client, const struct listener *listener, int fd,
                          struct endpoint *original)
{
    struct endpoint arrival;

    return original_destination(fd, &arrival, original) &&
           (listener->jailed || address_is_loopback(&client->peer.address) ||
            !endpoint_equals(original, &arrival));
}

static void start_captured(struct client *client, const struct listener *listener, int fd)
{
    struct sniff_order order = {.via = VIA_TRANSPARENT};
    struct endpoint original;
    struct refusal refusal;

    client->via = VIA_TRANSPARENT;
    if (!client_identify(client, NULL, &refusal)) {
        client_close(client, CLOSE_DROP, &refusal);
    } else if (!find_original(client, listener, fd, &original)) {
        client_fail(client, CLOSE_DROP, REASON_UNKNOWN_CLIENT,
                    "no firewall redirected this connection");
    } else {
        /* A jail listens on its loopback only for the ports of --host-port. */
        if (listener->jailed && address_is_loopback(&original.address))
            host_parse(SLICE("localhost"), &order.host, NULL);
        else
            host_from_address(&original.address, &order.host);
        order.port = original.port;
        sniff_start(client, &order);
    }
}

/* A client that has a token shows it at once, so the one that has kept silent longest gives way. */
static void make_room_for_unidentified(struct worker *worker)
{
    struct share *nobody = &worker->shares->nobody;
    struct client *oldest = TAILQ_FIRST(&worker->unidentified);
    struct refusal refusal;

    if (nobody->used[RESOURCE_UNIDENTIFIED] <= UNIDENTIFIED_SPARED ||
        (shares_take(nobody, RESOURCE_UNIDENTIFIED, 0, &refusal) &&
         shares_admit_connection(nobody, &refusal)))
        return;
    while (oldest && oldest->closed)
        oldest = TAILQ_NEXT(oldest, link);
    if (oldest && TAILQ_NEXT(oldest, link))
        client_close(oldest, CLOSE_DROP, &refusal);
}

static void start_proxied(struct client *client)
{
    static const struct stream_handler handler = {.data = on_first_bytes, .ended = accept_ended};
    static const struct client_ops ops = {.timed_out = on_timeout, .wind_down = wind_down};
    struct refusal refusal = {0};

    /* Where port and address tell the sandbox, the client counts against it from the start. */
    if (!client_identify(client, &(struct credentials){0}, &refusal) && !client->sandbox)
        make_room_for_unidentified(client->worker);
    if (refusal.reason == REASON_OVERLOADED) {
        denial_write_last(&refusal, client);
        client_close(client, CLOSE_FINISH, &refusal);
        return;
    }
    client_hand_over(client, &ops, client, &handler);
    timer_set(&client->timer, client->worker->settings->timeouts.head_ms);
}

void accept_start(struct worker *worker, const struct listener *listener, int fd,
                  const struct endpoint *peer, struct client_program *program)
{
    struct client *client = client_new(worker, listener->id, fd, peer);

    client->jailed = listener->jailed;
    client->program = program;
    if (listener->kind == LISTENER_TRANSPARENT)
        start_captured(client, listener, fd);
    else
        start_proxied(client);
}

#include "proxy/front/socks5.h"

#include "proxy/front/accept.h"
#include "proxy/front/sniff.h"
#include "proxy/wire/socks5.h"

static size_t on_login(struct stream *stream, struct slice bytes);
static size_t on_request(struct stream *stream, struct slice bytes);

static const struct stream_handler awaiting_login = {.data = on_login, .ended = accept_ended};
static const struct stream_handler awaiting_request = {.data = on_request, .ended = accept_ended};

static void send_scratch(struct client *client)
{
    stream_write(client->stream, buffer_slice(&client->worker->io->scratch));
}

static void refuse_malformed(struct client *client, const char *problem)
{
    struct refusal refusal;

    refusal_set(&refusal, REASON_BAD_REQUEST, "SOCKS5: %s", problem);
    client_close(client, CLOSE_FINISH, &refusal);
}

static enum socks5_status status_for(const struct refusal *refusal)
{
    if (reason_is_refusal(refusal->reason))
        return SOCKS5_NOT_ALLOWED;
    switch (refusal->cause) {
    case CAUSE_CONNECTION_REFUSED:
        return SOCKS5_REFUSED;
    case CAUSE_NETWORK_UNREACHABLE:
        return SOCKS5_NETWORK_UNREACHABLE;
    case CAUSE_HOST_UNREACHABLE:
    case CAUSE_CONNECTION_TIMEOUT:
        return SOCKS5_HOST_UNREACHABLE;
    default:
        return refusal->reason == REASON_DNS_FAILED ? SOCKS5_HOST_UNREACHABLE : SOCKS5_FAILED;
    }
}

static void answer(struct client *client, const struct refusal *refusal)
{
    socks5_write_reply(io_scratch(client->worker->io),
                       refusal ? status_for(refusal) : SOCKS5_SUCCEEDED);
    send_scratch(client);
}

static size_t on_request(struct stream *stream, struct slice bytes)
{
    struct client *client = stream->owner;
    struct socks5_request request;
    size_t used = 0;
    enum parse state = socks5_parse_request(bytes, &request, &used);

    if (state == PARSE_ERROR) {
        socks5_write_reply(io_scratch(client->worker->io), request.status);
        send_scratch(client);
        refuse_malformed(client, request.error);
    } else if (state == PARSE_DONE) {
        sniff_start(client, &(struct sniff_order){.via = VIA_SOCKS5,
                                                  .host = request.host,
                                                  .port = request.port,
                                                  .answer = answer});
    }
    return state == PARSE_DONE ? used : 0;
}

static size_t on_login(struct stream *stream, struct slice bytes)
{
    struct client *client = stream->owner;
    struct socks5_login login;
    struct refusal refusal;
    size_t used = 0;
    enum parse state = socks5_parse_login(bytes, &login, &used);

    if (state == PARSE_ERROR)
        refuse_malformed(client, login.error);
    if (state != PARSE_DONE)
        return 0;

    bool known =
        client_identify(client, &(struct credentials){login.user, login.password}, &refusal);

    socks5_write_login_result(io_scratch(client->worker->io), known);
    send_scratch(client);
    if (known)
        stream_give(stream, &awaiting_request, client);
    else
        client_close(client, CLOSE_FINISH, &refusal);
    return used;
}

static enum socks5_method choose_method(struct client *client,
                                        const struct socks5_greeting *greeting,
                                        struct refusal *refusal)
{
    /* Some clients offer a password that they do not have, so it is asked for only if it matters.
     */
    if (greeting->offers_password && !(greeting->offers_open && client->sandbox))
        return SOCKS5_PASSWORD;
    if (!greeting->offers_open)
        refusal_set(refusal, REASON_BAD_REQUEST,
                    "SOCKS5: the client offers no known way to sign in");
    else if (client_identify(client, &(struct credentials){0}, refusal))
        return SOCKS5_OPEN;
    return SOCKS5_NO_METHOD;
}

static size_t on_greeting(struct stream *stream, struct slice bytes)
{
    struct client *client = stream->owner;
    struct socks5_greeting greeting;
    struct refusal refusal;
    size_t used = 0;
    enum parse state = socks5_parse_greeting(bytes, &greeting, &used);

    if (state == PARSE_ERROR)
        refuse_malformed(client, greeting.error);
    if (state != PARSE_DONE)
        return 0;

    enum socks5_method method = choose_method(client, &greeting, &refusal);

    socks5_write_method(io_scratch(client->worker->io), method);
    send_scratch(client);
    if (method == SOCKS5_NO_METHOD)
        client_close(client, CLOSE_FINISH, &refusal);
    else
        stream_give(stream, method == SOCKS5_OPEN ? &awaiting_request : &awaiting_login, client);
    return used;
}

void socks5_front_start(struct client *client)
{
    static const struct stream_handler awaiting_greeting = {.data = on_greeting,
                                                            .ended = accept_ended};

    client->via = VIA_SOCKS5;
    stream_give(client->stream, &awaiting_greeting, client);
}

#include "proxy/front/proxy_request.h"

#include "common/text.h"
#include "proxy/core/denial.h"
#include "proxy/front/sniff.h"

static bool identify(struct client *client, struct slice authorization, struct refusal *refusal)
{
    struct credentials credentials = {0};
    struct buffer decoded = {0};
    struct slice encoded = authorization, scheme = slice_split(&encoded, ' ');

    if (slice_equals_nocase(scheme, SLICE("Basic")) &&
        text_from_base64(&decoded, slice_trim(encoded))) {
        credentials.token = buffer_slice(&decoded);
        credentials.user = slice_split(&credentials.token, ':');
    } else {
        credentials.token = authorization; /* which fits no sandbox that has a token */
    }

    bool known = client_identify(client, &credentials, refusal);

    buffer_free(&decoded);
    return known;
}

static void answer_connect(struct client *client, const struct refusal *refusal)
{
    if (refusal)
        denial_write_last(refusal, client);
    else
        stream_write(client->stream, SLICE("HTTP/1.1 200 Connection established\r\n\r\n"));
}

static bool read_target(const struct http_head *request, struct host *host, uint16_t *port,
                        struct refusal *refusal)
{
    struct diag diag;

    if (!authority_parse(request->authority, host, port, &diag))
        return refusal_set(refusal, REASON_BAD_REQUEST, "%s", diag.text);
    if (*port == 0)
        return refusal_set(refusal, REASON_BAD_REQUEST, "CONNECT needs a port, as in %s:443",
                           host->text);
    return request->framing == FRAMING_NONE ||
           refusal_set(refusal, REASON_BAD_REQUEST, "CONNECT cannot have a body");
}

enum proxy_request proxy_request_take(struct client *client, const struct http_head *request,
                                      struct refusal *refusal)
{
    struct sniff_order order = {.via = VIA_CONNECT, .answer = answer_connect};

    if (!identify(client, request->proxy_authorization, refusal))
        return PROXY_REQUEST_REFUSED;
    if (!http_method_is(request, SLICE("CONNECT")))
        return PROXY_REQUEST_FORWARD;
    if (!read_target(request, &order.host, &order.port, refusal))
        return PROXY_REQUEST_REFUSED;
    order.deny_at_once =
        slice_equals(http_fields_get(&request->fields, SLICE("egress-deny-at")), SLICE("connect"));
    sniff_start(client, &order);
    return PROXY_REQUEST_CONNECTED;
}

/* Which host a client means. The CONNECT target, the SNI and every request must agree on it, or a
 * request could be judged for one host and served by another. */
#include "proxy/core/gate.h"

#include "proxy/sandbox/synthetic_addresses.h"

void gate_set_destination(struct client *client, const struct host *host, uint16_t port,
                          bool may_name)
{
    struct destination *destination = &client->destination;
    struct host name;

    *destination = (struct destination){.host = *host, .port = port};
    if (host_is_address(host) &&
        synthetic_addresses_find(client->sandbox->runtime->synthetic_addresses, &host->address,
                                 &name))
        destination->host = name;
    host_translate_alias(&destination->host);
    client->awaits_name = may_name && host_is_address(&destination->host);
}

static bool agree(const struct host *expected, struct host *named, const char *where,
                  struct refusal *refusal)
{
    host_translate_alias(named);
    return host_equals(expected, named) ||
           refusal_set(refusal, REASON_HOST_MISMATCH, "the connection is for %s, but %s names %s",
                       expected->text, where, named->text);
}

bool gate_set_name(struct client *client, const struct host *name, const char *where,
                   struct refusal *refusal)
{
    struct destination *destination = &client->destination;
    struct host named = *name;

    if (client->awaits_name && !host_is_address(name)) {
        if (!cidr_contains(&client->worker->snapshot->machine.synthetic,
                           &destination->host.address))
            destination->given = destination->host.address;
        host_translate_alias(&named);
        destination->host = named;
        client->awaits_name = false;
        client->outcome = OUTCOME_NONE;
    }
    return agree(&destination->host, &named, where, refusal);
}

static bool read_authority(struct slice text, struct host *host, uint16_t *port,
                           struct refusal *refusal)
{
    struct diag diag;

    return authority_parse(text, host, port, &diag) ||
           refusal_set(refusal, REASON_BAD_REQUEST, "%s", diag.text);
}

static bool is_ascii(struct slice text)
{
    for (size_t i = 0; i < text.length; i++)
        if (text.data[i] & 0x80)
            return false;
    return true;
}

static bool locate_by_url(struct client *client, const struct http_head *request,
                          const struct host *host, uint16_t port, bool *tls,
                          struct refusal *refusal)
{
    struct destination before = client->destination;
    enum mode mode_before = client->mode;

    *tls = slice_equals_nocase(request->scheme, SLICE("https"));
    if (request->scheme.length == 0)
        return refusal_set(refusal, REASON_BAD_REQUEST,
                           "this is a proxy: send a whole URL, or CONNECT");
    if (!*tls && !slice_equals_nocase(request->scheme, SLICE("http")))
        return refusal_set(refusal, REASON_PROTOCOL_NOT_ALLOWED,
                           "only http and https URLs are proxied");
    gate_set_destination(client, host, port ? port : *tls ? 443 : 80, false);
    client->mode = *tls ? MODE_INTERCEPT : MODE_PLAIN;
    if (!host_equals(&before.host, &client->destination.host) ||
        before.port != client->destination.port || mode_before != client->mode)
        client->outcome = OUTCOME_NONE;
    return true;
}

static bool locate(struct client *client, struct http_head *request, bool *tls,
                   struct refusal *refusal)
{
    const struct http_field *field = http_fields_find(&request->fields, SLICE("host"));
    char text[AUTHORITY_TEXT_SIZE];
    struct host host = client->destination.host, other;
    uint16_t port = 0, other_port;

    /* HTTP/1.0 needs no Host. */
    if (request->authority.length == 0 && client->via != VIA_HTTP)
        http_head_set_authority(request,
                                slice_of(authority_format(&host, client->destination.port, text)));
    if (request->authority.length && !read_authority(request->authority, &host, &port, refusal))
        return false;

    *tls = client->mode == MODE_INTERCEPT;
    if (client->via == VIA_HTTP ? !locate_by_url(client, request, &host, port, tls, refusal)
                                : !gate_set_name(client, &host, "the request", refusal))
        return false;
    if (field && !slice_equals(field->value, request->authority) &&
        (!read_authority(field->value, &other, &other_port, refusal) ||
         !agree(&client->destination.host, &other, "the Host field", refusal)))
        return false;
    /* The origin must see the name that was judged, not one that merely maps to it. */
    if (!is_ascii(request->authority) || (field && !is_ascii(field->value)))
        http_head_set_authority(request, slice_of(authority_format(&host, port, text)));
    return true;
}

bool gate_locate(struct client *client, struct http_head *request, struct destination *destination,
                 bool *tls, struct refusal *refusal)
{
    bool found = http_method_is(request, SLICE("CONNECT"))
                     ? refusal_set(refusal, REASON_PROTOCOL_NOT_ALLOWED,
                                   "CONNECT is accepted only on the proxy's own port")
                     : locate(client, request, tls, refusal);

    if (found || refusal->reason == REASON_HOST_MISMATCH)
        *destination = client->destination;
    return found;
}

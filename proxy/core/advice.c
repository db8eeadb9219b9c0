#include "proxy/core/advice.h"

#include "proxy/core/gate.h"
#include "proxy/io/tls_context.h"

enum { PROTOCOL_SHOWN_MAX = 32 };

/* No rule can tunnel a request that names a whole URL, or one that a stage made. */
static void offer_tunnel(const struct flow *flow, struct refusal *refusal)
{
    const struct client *client = flow->client;

    if (client->via != VIA_HTTP && host_equals(&client->destination.host, &flow->destination.host))
        gate_offer_tunnel(client, client->mode == MODE_INTERCEPT ? ACTION_BYPASS : ACTION_TCP,
                          refusal);
}

void advice_for_tls_failure(struct flow *flow, const struct stream *origin)
{
    struct refusal *refusal = &flow->refusal;

    if (!tls_error_is_mismatch(origin->tls_error) || refusal->cause == CAUSE_UNPROCESSED ||
        (refusal->reason != REASON_CONNECT_FAILED && refusal->reason != REASON_ORIGIN_CLOSED))
        return;
    refusal_set(refusal, refusal->reason,
                "%s; it wants a client certificate or outdated TLS, so the client must reach it "
                "undecrypted, under bypass-host",
                refusal->message);
    refusal->cause = CAUSE_TLS_FAILED;
    offer_tunnel(flow, refusal);
}

bool advice_for_dropped_upgrade(const struct flow *flow, struct refusal *advice)
{
    struct slice protocol = flow->request->dropped_upgrade;

    /* Java offers these two with every cleartext request, and does as well without them. */
    if (protocol.length == 0 || slice_equals(protocol, SLICE("h2c")) ||
        slice_starts_with(protocol, SLICE("TLS/")))
        return false;
    if (protocol.length > PROTOCOL_SHOWN_MAX)
        protocol = SLICE("another protocol");
    refusal_set(advice, REASON_NONE,
                "the upgrade to %.*s was dropped, since what follows it could not be judged; it "
                "needs a tunnel",
                SLICE_ARGS(protocol));
    offer_tunnel(flow, advice);
    return true;
}

/* A client that opens with TLS. Its hello is read before OpenSSL sees it, so that the connection
 * can still be tunnelled untouched, and so that the leaf is at hand when the handshake starts. */
#include "proxy/front/sniff_private.h"

#include "proxy/core/gate.h"

/* A client that checks the certificate only after the handshake leaves within this time. */
enum { DISTRUST_WINDOW_MS = 1000 };
enum { TRUST_SECONDS = 900 };

static enum alpn choose_protocol(const struct sniff *sniff)
{
    const struct hello *hello = &sniff->hello;
    /* Only HTTP/1 has a reason phrase, which is all of a denial that some tools show. */
    bool denied = sniff->client->refused || sniff->client->outcome == OUTCOME_BLOCK;

    if (hello->offers_h2 && !(denied && hello->offers_http1))
        return ALPN_H2;
    return hello->offers_http1 ? ALPN_HTTP1 : ALPN_NONE;
}

static void on_leaf(struct leaf_wait *wait, const struct leaf *leaf)
{
    struct sniff *sniff = CONTAINER_OF(wait, struct sniff, leaf_wait);
    struct client *client = sniff->client;

    if (client->closed)
        return;

    SSL *ssl = tls_accept(client->worker->tls, choose_protocol(sniff));

    if (!leaf || !leaf_install(leaf, ssl)) {
        SSL_free(ssl);
        client_fail(client, CLOSE_RESET, REASON_SIGNER_UNAVAILABLE,
                    "no certificate could be made: the signer is down, or the clock is outside the "
                    "CA's dates; see egressctl doctor");
        return;
    }
    stream_start_tls(client->stream, ssl);
    stream_resume(client->stream);
}

void sniff_intercept(struct sniff *sniff)
{
    struct client *client = sniff->client;
    const struct host *name =
        sniff->hello.name.length ? &sniff->hello.name : &client->destination.host;

    stream_pause(client->stream);
    timer_set(&client->timer, client->worker->settings->timeouts.head_ms);
    sniff->leaf_wait.done = on_leaf;

    const struct leaf *leaf =
        leaf_cache_get(client->worker->leaf_cache, client->stream->share, name, &sniff->leaf_wait);

    if (leaf)
        on_leaf(&sniff->leaf_wait, leaf);
}

static struct verdict judge_hello(struct sniff *sniff, struct refusal *refusal)
{
    struct client *client = sniff->client;
    const struct host *host = &client->destination.host, *name = &sniff->hello.name;
    struct verdict mismatch = {.action = ACTION_DENY, .reason = REASON_HOST_MISMATCH};

    if (name->length && !gate_set_name(client, name, "the TLS handshake", refusal))
        return mismatch;

    struct verdict verdict = sniff_judge(sniff, refusal);

    if (verdict.action != ACTION_BYPASS || name->length || host_is_address(host))
        return verdict;
    refusal_set(refusal, REASON_HOST_MISMATCH,
                "the connection is for %s, but the TLS handshake names no host", host->text);
    return mismatch;
}

void sniff_read_hello(struct sniff *sniff, struct slice bytes)
{
    struct client *client = sniff->client;
    enum parse state = hello_parse(bytes, &sniff->hello);
    struct refusal refusal;

    if (state == PARSE_ERROR) {
        refusal_set(&refusal, REASON_BAD_REQUEST, "malformed ClientHello: %s", sniff->hello.error);
        client_close(client, CLOSE_CUT, &refusal);
    }
    if (state != PARSE_DONE)
        return;
    sniff->has_hello = true;

    struct verdict verdict = judge_hello(sniff, &refusal);

    if (verdict.action == ACTION_BYPASS || verdict.action == ACTION_TCP) {
        sniff_tunnel(sniff, &verdict);
        return;
    }
    client->mode = MODE_INTERCEPT;
    sniff_announce(sniff, &verdict, &refusal);
    /* Any other denial comes again with each request, and can then name its method and path. */
    if (verdict.reason == REASON_HOST_MISMATCH || verdict.reason == REASON_PROTOCOL_NOT_ALLOWED) {
        client_note(client, &refusal);
        client->refused = true;
    }
    sniff_intercept(sniff);
}

/* A sandbox remembers which kinds of client took the certificate of which hosts. Each slot has a
 * hash of the two in its upper half, and the second in its lower. */
static uint32_t trust_key(const struct sniff *sniff)
{
    return table_hash(host_slice(&sniff->client->destination.host)) ^ sniff->hello.suites_digest;
}

static _Atomic uint64_t *trust_slot(const struct sniff *sniff, uint32_t key)
{
    return &sniff->client->sandbox->runtime->trusting_clients[key % TRUSTING_CLIENTS_MAX];
}

static uint32_t now_seconds(const struct sniff *sniff)
{
    return (uint32_t)(loop_now_ms(sniff->client->worker->loop) / 1000);
}

void sniff_note_trust(const struct sniff *sniff)
{
    uint32_t key = trust_key(sniff);

    *trust_slot(sniff, key) = (uint64_t)key << 32 | now_seconds(sniff);
}

/* If so, a connection that it closes unused was only a spare one. */
static bool has_shown_trust(const struct sniff *sniff)
{
    uint32_t key = trust_key(sniff);
    uint64_t slot = *trust_slot(sniff, key);

    return slot >> 32 == key && now_seconds(sniff) < (uint32_t)slot + TRUST_SECONDS;
}

void sniff_explain_leaving(struct sniff *sniff)
{
    struct client *client = sniff->client;
    const struct stream *stream = client->stream;
    bool said_so = tls_error_is_distrust(stream->tls_error);
    bool seems_so = !stream->tls_error && stream->end != STREAM_FINISHED &&
                    (!sniff->secured_ms ||
                     loop_now_ms(client->worker->loop) - sniff->secured_ms < DISTRUST_WINDOW_MS);
    struct refusal refusal;

    /* That the host is denied is the more useful thing to know. */
    if (client->outcome == OUTCOME_BLOCK || stream_has_unread(stream))
        return;
    if (said_so || (seems_so && !has_shown_trust(sniff))) {
        refusal_set(&refusal, REASON_CLIENT_REJECTED_CA,
                    "the client %s our certificate for %s; have it trust the CA (egressctl env), "
                    "or stop decrypting that host",
                    said_so ? "rejected" : "left as soon as it saw", client->destination.host.text);
        gate_offer_tunnel(client, ACTION_BYPASS, &refusal);
        client_note(client, &refusal);
    } else if (stream->tls_error) {
        refusal_set(&refusal, REASON_BAD_REQUEST, "TLS with the client failed: %s", stream->error);
        client_note(client, &refusal);
    }
}

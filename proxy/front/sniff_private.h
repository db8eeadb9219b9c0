/* What sniff.c and sniff_tls.c share. */
#pragma once

#include "proxy/front/sniff.h"
#include "proxy/io/tls_context.h"
#include "proxy/wire/client_hello.h"

struct sniff {
    struct client *client;
    void (*answer)(struct client *client, const struct refusal *refusal); /* until it has */
    struct hello hello;
    bool has_hello;
    bool deny_at_once;
    struct leaf_wait leaf_wait;
    struct log_queue_wait room_wait;
    int64_t secured_ms; /* when our handshake with the client ended */
};

/* sniff.c */
struct verdict sniff_judge(struct sniff *sniff, struct refusal *refusal);
void sniff_tunnel(struct sniff *sniff, const struct verdict *verdict);
/* Logs the verdict on a connection that will not be tunnelled, unless it has no name yet. */
void sniff_announce(struct sniff *sniff, const struct verdict *verdict,
                    const struct refusal *refusal);

/* sniff_tls.c */
/* `bytes` start with a TLS record, and are left in the stream. */
void sniff_read_hello(struct sniff *sniff, struct slice bytes);
/* Answers the hello with a leaf of ours. */
void sniff_intercept(struct sniff *sniff);
/* The client has taken our certificate, and sends a request. */
void sniff_note_trust(const struct sniff *sniff);
/* The client left between our certificate and its first request. */
void sniff_explain_leaving(struct sniff *sniff);

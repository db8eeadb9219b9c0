/* What intake.c and intake_tls.c share. */
#pragma once

#include "proxy/front/sniff.h"
#include "proxy/io/tls_context.h"
#include "proxy/wire/client_hello.h"

struct intake {
    struct client *client;
    void (*answer)(struct client *client, const struct refusal *refusal); /* until it has */
    struct hello hello;
    bool has_hello;
    struct leaf_wait leaf_wait;
    int64_t secured_ms; /* when our handshake with the client ended */
};

/* intake.c */
struct verdict intake_judge(struct intake *intake, struct refusal *refusal);
void intake_tunnel(struct intake *intake, const struct verdict *verdict);
/* Logs the verdict on a connection that will not be tunnelled, unless it has no name yet. */
void intake_announce(struct intake *intake, const struct verdict *verdict,
                     const struct refusal *refusal);

/* intake_tls.c */
/* `bytes` start with a TLS record, and are left in the stream. */
void intake_read_hello(struct intake *intake, struct slice bytes);
/* Answers the hello with a leaf of ours. */
void intake_intercept(struct intake *intake);
/* The client left between our certificate and its first request. */
void intake_explain_leaving(struct intake *intake);

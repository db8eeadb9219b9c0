/* What the HTTP/1 legs on both sides have in common: bodies in and out of one stream. */
#pragma once

#include "proxy/core/flow.h"
#include "proxy/wire/http1_body.h"

struct h1_leg {
    struct leg leg;
    struct stream *stream;
    enum direction incoming;
    size_t scanned;         /* of the head that is coming in */
    struct http1_body body; /* the one that is coming in */
    enum framing framing;   /* of the one that is going out */
    bool sent_all, sent_clean;
};

static inline struct h1_leg *h1_leg_of(struct leg *leg)
{
    return CONTAINER_OF(leg, struct h1_leg, leg);
}

static inline bool h1_leg_is_receiving(const struct h1_leg *h1)
{
    return h1->body.state != BODY_DONE;
}

/* Pushes the body in `bytes` into the flow, or discards it if there is no flow, and returns how
 * many it used. If they are malformed, h1->body.problem says how. */
size_t h1_leg_receive(struct h1_leg *h1, struct slice bytes);

/* Writes a head, after which a body with this framing follows. */
void h1_leg_send_head(struct h1_leg *h1, struct buffer *text, enum framing framing);

/* For struct leg_ops. */
bool h1_leg_send_data(struct leg *leg, struct slice bytes);
void h1_leg_send_end(struct leg *leg, const struct http_fields *trailers, bool clean);
void h1_leg_credit(struct leg *leg);

/* One request and its response, in no particular version of HTTP. Judging, approval, inspection and
 * logging happen here, once for all of them. */
#pragma once

#include "proxy/core/approval.h"
#include "proxy/core/flow.h"

struct exchange {
    struct flow flow;
    struct http_head request;
    bool tls; /* towards the origin */

    /* For the origin layer, once a first attempt has failed. */
    bool needs_fresh_connection, needs_http1;

    /* The rest is private to exchange*.c. */
    unsigned status; /* of the final response, once it has begun */
    unsigned attempts;
    size_t footprint;        /* what it has added to its sandbox's stream_bytes */
    uint64_t whole_download; /* its heads and its body, if that has a declared length; else 0 */
    bool send_recorded, request_sent, hung_up, hang_up_passed;
    struct approval approval;
    struct presence *presence; /* set while it waits for approval */
    struct log_queue_wait record_wait;
    void (*when_recorded)(struct exchange *exchange);
    struct task next_step;
};

static inline struct exchange *exchange_of(const struct leg *leg)
{
    return leg->flow ? CONTAINER_OF(leg->flow, struct exchange, flow) : NULL;
}

/* For front legs. Both take over `request`. The leg then pushes the body with flow_data(), and
 * calls flow_end() even if there is none. */
void exchange_start(struct client *client, struct leg *front, struct http_head *request);
/* Answers a request that is malformed or has no sandbox. */
void exchange_refuse(struct client *client, struct leg *front, struct http_head *request,
                     const struct refusal *refusal);
/* The client has closed its side, but may still be reading. */
void exchange_hang_up(struct exchange *exchange);

/* For the origin layer. `address` has no family if a parent proxy chose it. */
void exchange_attach(struct exchange *exchange, struct leg *origin, const struct address *address);
/* An interim or the final response. After a final one, the leg pushes the body and ends it; after a
 * 101 it stops reading, and waits to surrender. */
void exchange_respond(struct exchange *exchange, struct http_head *response);

enum loss {
    LOSS_UNSEEN, /* the origin has said that it did not act on the request */
    LOSS_STALE,  /* a connection that was reused ended before any answer */
    LOSS_FINAL,
};

/* The origin leg can do no more, and leaves the flow. Tries again where that is safe. */
void exchange_lose_origin(struct exchange *exchange, enum loss loss, enum reason reason,
                          const char *cause);

/* One request and its response, in no particular version of HTTP. Judging, the stages and logging
 * happen here, once for all of them. */
#pragma once

#include "proxy/core/flow.h"

/* In the order in which they come. exchange_advance() leads from each to the next. */
enum phase {
    PHASE_NEW,
    PHASE_IN_STAGES,
    PHASE_ADMITTED, /* and waits until the log has room for its records */
    PHASE_READY,    /* to find a connection, once the client's is in the log */
    PHASE_CONNECTING,
    PHASE_LOGGING_SEND,
    PHASE_SENT,
    PHASE_UPGRADING,
    PHASE_ANSWERED, /* the final response has begun */
    PHASE_WEBSOCKET,
};

enum hang_up { HANG_UP_NONE, HANG_UP_SEEN, HANG_UP_PASSED };

struct exchange {
    struct flow flow;
    struct http_head request;
    enum phase phase;
    bool tls;        /* towards the origin */
    bool is_fetch;   /* a stage made it, not the sandbox */
    bool was_sent;   /* in this attempt or an earlier one */
    unsigned status; /* of the final response, once it has begun */

    /* For the origin layer, once a first attempt has failed. */
    bool needs_fresh_connection, needs_http1;
    uint32_t origin_reset; /* the HTTP/2 error code that ended it, if a client may be told that */

    /* The rest is private to proxy/core. */
    enum hang_up hang_up;
    unsigned attempts;
    size_t memory;           /* what its head takes of the sandbox's share */
    uint64_t whole_download; /* its heads and its body, if that has a declared length; else 0 */
    struct denial *reply;    /* a stage's own answer */
    struct log_queue_wait record_wait;
    struct task next_step;
};

/* More of the sandbox's bytes may yet leave through it. */
static inline bool exchange_is_uploading(const struct exchange *exchange)
{
    return exchange->request.websocket || !exchange->flow.lanes[UPLOAD].ended;
}

/* A record with what is known about the exchange. */
struct record exchange_record(const struct exchange *exchange, enum record_event event);
/* Writes it, after the stages have had their say. With `ahead`, as log_queue_emit_ahead(). */
uint64_t exchange_log(const struct exchange *exchange, struct record *record, bool ahead);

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

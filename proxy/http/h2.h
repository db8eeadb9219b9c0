/* What HTTP/2 on both sides has in common: an nghttp2 session on a stream (the link), and a leg for
 * each of its streams.
 *
 * The socket is never paused for one stream. Each has a window of its own, which opens as its bytes
 * move on, and the connection's window is opened at once. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "proxy/core/flow.h"
#include "proxy/wire/h2_frames.h"

struct h2_link;

/* Lives until both its flow and its stream have let go of it. */
struct h2_leg {
    struct leg leg;
    struct h2_link *link;
    int32_t id; /* 0 until the request has been submitted */

    /* Coming in. */
    struct http_head head;
    size_t head_size;
    const char *problem; /* what was wrong with it */
    bool oversized, has_head, received_all;
    size_t owed, passed; /* bytes not yet credited; those that moved on since the window grew */
    size_t drained;      /* bytes that came after its flow had ended */
    uint64_t expected;   /* bytes of a declared length that are still to come */
    int32_t window;

    /* Going out. */
    struct buffer out;
    struct http_fields trailers;
    bool submitted_head, sent_head, congested, ending, sent_all;
    struct early_answer *early; /* or NULL; see h2_early_answer.c */
    bool holds_end;             /* for that */
    bool resets;                /* we have reset it */
    uint32_t reset_code;        /* for when it is aborted */

    bool closed;
    TAILQ_ENTRY(h2_leg) siblings;
};

/* The first two are called from inside nghttp2, and may not send or free. */
struct h2_role {
    enum direction incoming;
    const struct leg_ops *ops;
    /* leg->head is complete, unless it is `oversized` or has a `problem`. */
    void (*head)(struct h2_leg *leg);
    /* The stream closed before both of its messages were complete. */
    void (*reset)(struct h2_leg *leg, uint32_t code);
    /* The link is over, and must be freed. `blamed` says that the peer broke the protocol. */
    void (*ended)(struct h2_link *link, const char *cause, bool blamed);
    /* Optional: none of its legs is part of a flow, though some may have bytes left to send. */
    void (*emptied)(struct h2_link *link);
};

struct h2_link {
    const struct h2_role *role;
    struct worker *worker;
    struct stream *stream;
    nghttp2_session *session;
    struct task task;
    TAILQ_HEAD(, h2_leg) legs;
    size_t leg_count;
    size_t unsent_fields; /* bytes of them that nghttp2 holds; they count as queued */
    bool heard_settings;
    bool doubted;            /* a request was given up unanswered, and no frame has come since */
    const char *offence;     /* why we are ending it */
    uint32_t goaway_code;    /* the peer's */
    struct h2_frames frames; /* a client's */
    int64_t reset_debt_ms;
    int64_t sent_ms;       /* when some of a body last left */
    int64_t head_began_ms; /* when the newest request's head did, or else the link itself */
};

/* The stream must be given this handler, with the link as its owner. */
extern const struct stream_handler h2_handler;

void h2_link_init(struct h2_link *link, const struct h2_role *role, struct worker *worker,
                  struct stream *stream);
/* Sends what it still can, and frees the session and the legs, which must have left their flows. */
void h2_link_free(struct h2_link *link);
/* Says that no more streams will be taken. The link ends when those that are open have. */
void h2_link_go_away(struct h2_link *link);
/* Has the session's output sent at the end of this turn. */
void h2_link_wake(struct h2_link *link);

struct h2_leg *h2_leg_new(struct h2_link *link);

static inline struct h2_leg *h2_leg_of(struct leg *leg)
{
    return CONTAINER_OF(leg, struct h2_leg, leg);
}

/* For struct leg_ops. */
void h2_leg_send_head(struct leg *base, const struct http_head *head);
bool h2_leg_send_data(struct leg *base, struct slice bytes);
void h2_leg_send_end(struct leg *base, const struct http_fields *trailers, bool clean);
void h2_leg_credit(struct leg *base);
void h2_leg_release(struct leg *base, enum ending ending);

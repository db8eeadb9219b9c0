/* Bytes on their way between a front leg and an origin leg, under a verdict and a budget. An
 * exchange and a tunnel are each a flow, so back-pressure, caps, pacing, timeouts and revocation
 * are written once, whatever protocol either leg speaks.
 *
 * A leg pushes what it reads into the flow, until told to stop, and takes all that it is given. */
#pragma once

#include "proxy/core/client.h"
#include "proxy/sandbox/budget.h"
#include "proxy/wire/http.h"

struct leg;

enum ending {
    ENDING_DONE,
    ENDING_ABORT, /* deliver what was forwarded, then show that the rest is missing */
    ENDING_DROP,  /* abort at once */
};

/* None of these may call back into the flow. */
struct leg_ops {
    void (*head)(struct leg *leg, const struct http_head *head);
    /* False means that its peer is behind; the leg then calls flow_drained() later. */
    bool (*data)(struct leg *leg, struct slice bytes);
    /* Not `clean`: the sender's TLS just stopped, and the receiver must be able to tell. */
    void (*end)(struct leg *leg, const struct http_fields *trailers, bool clean);
    /* The leg may push again. */
    void (*credit)(struct leg *leg);
    /* The flow has let go of the leg. */
    void (*release)(struct leg *leg, enum ending ending);

    /* Optional, for fronts: the exchange has failed before its response was whole. Returns true if
     * the protocol tells the client in a way of its own, so that no denial is to be sent. */
    bool (*break_off)(struct leg *leg);

    /* HTTP/1 only. After a 101: lets go of the flow and gives up its stream. */
    struct stream *(*surrender)(struct leg *leg);
    /* HTTP/1 origins only: the client has closed its side after its request. */
    void (*hang_up)(struct leg *leg);
};

struct leg {
    const struct leg_ops *ops;
    struct flow *flow; /* NULL unless it is part of one */
};

/* One direction. */
struct lane {
    struct buffer held; /* not yet forwarded */
    struct buffer sent; /* a copy of what was, for another attempt */
    struct http_fields trailers;
    uint64_t bytes;
    bool open;               /* the sink is ready for data */
    bool congested, stopped; /* the sink is behind; the source has been told to stop */
    bool ending, clean;      /* the source has ended */
    bool ended;              /* and the sink has been told */
    uint32_t rewind_limit;   /* how much `sent` may hold; 0 once it is not kept */
};

struct flow_ops {
    /* The flow has closed. Must log it, call flow_release(), and free it. */
    void (*finish)(struct flow *flow);
    /* Optional. The verdict has been renewed, and still lets the flow go on. */
    void (*reviewed)(struct flow *flow);
    /* Optional. Sees the client's first bytes, until it returns true or closes the flow. */
    bool (*screen)(struct flow *flow, struct slice bytes);
};

struct flow {
    const struct flow_ops *ops;
    struct client *client;
    struct worker *worker;
    struct share *share;
    struct leg *sources[2]; /* by direction: the front leg, and the origin leg */
    struct lane lanes[2];

    struct destination destination;
    const struct http_head *request;   /* NULL for a tunnel */
    const struct api_actions *actions; /* once a stage has read the request as an API */
    struct verdict verdict;
    struct address address; /* once one is connected to */
    struct meter meter;
    struct chain *chain; /* NULL unless it is an exchange that has stages */

    int64_t began_ms, moved_ms, idle_timeout_ms;
    struct timer timer;
    struct task task;
    bool counted; /* among those of its sandbox */
    bool closed;
    TAILQ_ENTRY(flow) link;
    struct refusal refusal; /* why it closed; its reason is REASON_NONE if all went well */
};

/* `flow` is zeroed. */
void flow_init(struct flow *flow, const struct flow_ops *ops, struct client *client,
               int64_t idle_timeout_ms);
/* Gives the flow the leg from which `direction` comes. */
void flow_join(struct flow *flow, enum direction direction, struct leg *leg);
/* Lets go of that leg without telling it. */
void flow_part(struct flow *flow, enum direction direction);

/* Each of these five closes the flow if it returns false. */

/* Whether the daemon can take on a flow now; binds it to its limits. */
bool flow_may_begin(struct flow *flow);
/* Counts it against those limits. `upload` is the size that it is known to have. */
bool flow_admit(struct flow *flow, uint64_t upload);
/* Whether its sandbox is within its share of memory. No window holds back a response's head. */
bool flow_is_within_memory(struct flow *flow);
/* Counts memory that the flow holds against its sandbox's share. */
bool flow_take_memory(struct flow *flow, size_t size);
/* Charges a head, whole. */
bool flow_charge(struct flow *flow, enum direction direction, size_t size);

void flow_return_memory(struct flow *flow, size_t size);

/* Whether the flow may go to this address. Closes nothing. */
bool flow_may_reach(const struct flow *flow, const struct address *address, struct verdict *verdict,
                    struct refusal *refusal);

/* Changes how long an admitted flow may go without a byte. */
void flow_set_idle_timeout(struct flow *flow, int64_t idle_timeout_ms);

/* The sink of `direction` is ready for data. */
void flow_open(struct flow *flow, enum direction direction);

/* For legs. flow_data() takes everything, and returns false if the leg must wait for credit. */
bool flow_data(struct flow *flow, enum direction direction, struct slice bytes);
/* Takes over `trailers`, which may be NULL. */
void flow_end(struct flow *flow, enum direction direction, struct http_fields *trailers,
              bool clean);
void flow_drained(struct flow *flow, enum direction direction);

/* For a leg that splices, going round the flow: how many bytes it may read now; how many of those
 * that it read may go on; and, after sending them, that the sink is behind. */
size_t flow_allowance(struct flow *flow, enum direction direction, size_t most);
size_t flow_spend(struct flow *flow, enum direction direction, size_t size);
void flow_congested(struct flow *flow, enum direction direction);

/* Undoes flow_admit() before anything has left: lets go of the origin leg, and moves the upload so
 * far to `body`. */
void flow_withdraw(struct flow *flow, struct buffer *body);
/* The origin takes no more: what is left of the upload goes nowhere. */
void flow_abandon_upload(struct flow *flow);
/* Puts back what was uploaded, to be sent again. False if it was not kept. */
bool flow_rewind_upload(struct flow *flow);
/* Keeps up to `limit` bytes for that, unless it has stopped keeping them. */
void flow_keep_upload(struct flow *flow, uint32_t limit);
/* It will not be needed again. */
void flow_forget_upload(struct flow *flow);

/* Both are idempotent, and keep the first reason. ops->finish runs on a later turn. */
void flow_fail(struct flow *flow, const struct refusal *why);
void flow_abort(struct flow *flow, enum reason reason, const char *format, ...) PRINTF_LIKE(3, 4);

/* Judges the flow again under a new snapshot, and cuts it if it is now denied. */
void flow_review(struct flow *flow);

/* For ops->finish: how the legs should end, and then the release of them and all else. */
enum ending flow_ending(const struct flow *flow);
void flow_release(struct flow *flow, enum ending front_ending);

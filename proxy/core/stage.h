/* A stage: one thing that is done to the contents of requests and responses, such as scanning them
 * or putting a key in. A request passes its stages in order, and the response passes them in
 * reverse. A stage sees heads, decoded bodies and whole WebSocket messages, and knows neither
 * version of HTTP. docs/architecture.md shows how to add one. */
#pragma once

#include "content/websocket.h"
#include "proxy/core/exchange.h"

/* The first member of a stage's own state for one exchange, which starts zeroed. */
struct stage {
    const struct stage_ops *ops;
    struct exchange *exchange;

    struct passage *passages, *current; /* the chain's own */
};

enum stage_result {
    STAGE_NEXT, /* this may go on */
    STAGE_MORE, /* from `data`, for a held body: call again when more has come */
    /* Nothing passes until stage_resume(), after which the same operation is called again with the
     * same input, and any that has come since. The stage must bound the wait itself. */
    STAGE_WAIT,
    /* The stage has refused or replied. From `message`, it has dropped that message. From `data`
     * for an edited response, what it has emitted is the whole body. */
    STAGE_ANSWERED,
};

enum body_use {
    BODY_SKIP,  /* `data` is not called */
    BODY_WATCH, /* `data` sees each part, which then goes on as it was sent; see stage_keep() */
    BODY_EDIT,  /* `data` sees each part, and only what it emits goes on, with no coding */
    /* The head and the body wait. `data` sees all that has come so far, each time, until it answers
     * STAGE_NEXT. If it emits anything when it has the whole body, that goes on instead. */
    BODY_HOLD,
    /* The same for a stage that needs only the start. `data` is first called at once. */
    BODY_HOLD_START,
};

enum { MESSAGE_LIMIT_DEFAULT = 64 << 20 };

/* What a stage wants of the body after a head. */
struct body_plan {
    enum body_use use;
    size_t limit;      /* the most to hold; after a WebSocket's head, on one message */
    const char *name;  /* for a refusal: "a GraphQL request" */
    bool keeps_length; /* BODY_EDIT emits as many bytes as the head says */
    bool sniffs;       /* a gzip or zstd file is decoded though the head names no coding */
};

enum body_fault { BODY_MALFORMED, BODY_TOO_LARGE };

/* For one direction. Each is optional. */
struct stage_direction {
    /* The request, or the final response. It may change all but the framing. */
    enum stage_result (*head)(struct stage *stage, struct http_head *head, struct body_plan *plan);
    /* `bytes` is valid during the call. Even an absent body ends with a call that is `last`. */
    enum stage_result (*data)(struct stage *stage, struct slice bytes, bool last);
    /* Only if there are any. */
    enum stage_result (*trailers)(struct stage *stage, struct http_fields *trailers);
    /* Control messages too. If it emits anything, that is the payload that goes on. */
    enum stage_result (*message)(struct stage *stage, const struct websocket_message *message);
    /* The body cannot be decoded, or is past a bound. The chain refuses with `why`, unless this
     * answers otherwise. For a body that is watched or held, STAGE_NEXT lets the rest go on unread,
     * and STAGE_MORE, the first time, shows it to `data` as it was sent. */
    enum stage_result (*unreadable)(struct stage *stage, enum body_fault fault,
                                    const struct refusal *why);
};

enum stage_need {
    STAGE_UNNEEDED,
    STAGE_OPTIONAL,
    /* The exchange may not go on without it. If a change of policy makes that so, a request that
     * has not been sent passes it then, and one that has is cut. */
    STAGE_REQUIRED,
};

struct stage_ops {
    const char *name; /* for a refusal: "leak scanning" */
    size_t size;      /* of the struct that begins with `struct stage` */

    /* Asked once for each snapshot. NULL for a stage that only ACTION_ASK calls for. */
    bool (*used_by)(const struct sandbox *sandbox);
    /* Asked when the request's head has passed the stages before this one. */
    enum stage_need (*need)(const struct exchange *exchange);

    /* The rest are optional. */
    void (*open)(struct stage *stage);
    struct stage_direction request, response;
    /* A response with a status below 200, but for 101. */
    void (*interim)(struct stage *stage, struct http_head *response);
    /* There is a new snapshot, under which the exchange is still allowed. The old one is about to
     * be freed. */
    void (*review)(struct stage *stage);
    /* Adds to a record about the exchange. Its text must last until the stage's next operation. */
    void (*log)(struct stage *stage, struct record *record);
    void (*close)(struct stage *stage);
};

/* `stages` ends with NULL. Bit i is set if the sandbox uses stages[i]. */
uint32_t stages_used_by(const struct stage_ops *const *stages, const struct sandbox *sandbox);

static inline const struct sandbox *stage_sandbox(const struct stage *stage)
{
    return stage->exchange->flow.client->sandbox;
}

/* These two are for `data` and `message`. */
void stage_emit(struct stage *stage, struct slice bytes);
/* The last `size` bytes that a watching stage has seen may not go on yet. */
void stage_keep(struct stage *stage, size_t size);

/* For the last call of `data` on a held body: the buffer with the very bytes that it was shown, to
 * change in place. That goes on instead. */
struct buffer *stage_edit_held(struct stage *stage);

/* For `data`: drops what a holding stage has seen, once it knows that it will refuse. */
void stage_discard(struct stage *stage);

/* Ends a wait, or has `data` called again for a held body, on a later turn. */
void stage_resume(struct stage *stage, enum direction direction);
/* The stage has had no effect, and `need` is to be asked again when the policy changes. */
void stage_step_aside(struct stage *stage);

/* These three end the exchange, and return STAGE_ANSWERED. */
enum stage_result stage_refuse(struct stage *stage, const struct refusal *why);
enum stage_result stage_refuse_because(struct stage *stage, enum reason reason, const char *format,
                                       ...) PRINTF_LIKE(3, 4);
/* Gives the client `response`, which it takes over, if no other has begun. That gets its length
 * from `body`. `why` is for the log, and NULL if this is no refusal. */
enum stage_result stage_reply(struct stage *stage, const struct refusal *why,
                              struct http_head *response, struct slice body);

/* Sends the client of a WebSocket a text message. Only for a stage that has `message`. */
void stage_reply_message(struct stage *stage, struct slice text);

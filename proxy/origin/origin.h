/* A connection to an origin, as the pool sees it, and the two protocols that one may speak. */
#pragma once

#include "proxy/core/exchange.h"

struct origin;

struct origin_ops {
    /* Whether it could take this exchange now. */
    bool (*has_room)(struct origin *origin, const struct exchange *exchange);
    /* The leg for one more exchange. */
    struct leg *(*lend)(struct origin *origin);
    /* Closes it while it is idle. */
    void (*close)(struct origin *origin);
    bool multiplexes;
};

struct origin {
    const struct origin_ops *ops;
    bool reused;

    /* The pool's own. */
    struct pool_bucket *bucket;
    struct address address;
    bool idle, offered;
    unsigned generation; /* the pool's, when it was dialled */
    struct timer timer;
    TAILQ_ENTRY(origin) bucket_link, idle_link;
};

/* Each takes over the stream. */
struct origin *h1_origin_new(struct worker *worker, struct stream *stream, bool forwarding);
struct origin *h2_origin_new(struct worker *worker, struct stream *stream);

/* For those two to call: it serves no exchange; it is about to be freed. */
void pool_rest(struct origin *origin);
void pool_forget(struct origin *origin);
/* The origin will not serve a request over HTTP/2. Later ones go in HTTP/1.1 from the start. */
void pool_require_http1(struct origin *origin);

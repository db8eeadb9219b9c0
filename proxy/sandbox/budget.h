/* Charges traffic to a sandbox, its ancestors and their limits, exactly, from any worker. */
#pragma once

#include "proxy/sandbox/snapshot.h"
#include "proxy/sandbox/usage_counters.h"

enum direction { UPLOAD, DOWNLOAD };

enum { METER_INLINE_GAUGES = 4 };

/* One counter that a flow is charged to. */
struct gauge {
    const struct sandbox *owner;
    struct counter *counter;
    const struct limit_scope *scope; /* NULL for totals that nothing limits */
};

/* The limits that bind one request or tunnel. It is embedded in that flow, starts zeroed, and may
 * be moved. It must be released or bound again before its snapshot is freed. */
struct meter {
    const struct sandbox *sandbox;

    /* The meter's own. */
    pthread_mutex_t *lock; /* NULL if no limit binds it */
    struct gauge near[METER_INLINE_GAUGES], *far;
    size_t gauge_count;
    unsigned kinds;    /* a bit for each kind of limit that binds it */
    bool timed, paced; /* some limit needs the clocks; one is a rate */
    bool admitted, counted;
};

/* Finds the limits for this destination. Called again with each new snapshot, while the old one is
 * still valid. `address` is the one that the client gave beside the name, or NULL. */
void meter_bind(struct meter *meter, const struct sandbox *sandbox, const struct host *host,
                const struct address *address, uint16_t port);
/* Gives back the place taken by meter_admit(). Harmless on a zeroed or released meter. */
void meter_release(struct meter *meter);

/* Lets a flow begin: counts one request and takes a place under each connection limit.
 * Refuses, and charges nothing, if any limit is used up or `upload` bytes
 * would not fit. */
bool meter_admit(struct meter *meter, uint64_t upload, struct refusal *refusal);
/* Takes back the request counted by meter_admit(), for a flow that was then refused unsent. */
void meter_refund(struct meter *meter);

/* Would `size` more bytes fit? Charges nothing. */
bool meter_fits(const struct meter *meter, enum direction direction, uint64_t size,
                struct refusal *refusal);

/* Charges as many of `size` bytes as fit and returns that number; if it is less, fills `refusal`.
 */
size_t meter_take(struct meter *meter, enum direction direction, size_t size,
                  struct refusal *refusal);
/* Charges all of `size` bytes or none. */
bool meter_take_all(struct meter *meter, enum direction direction, size_t size,
                    struct refusal *refusal);

/* How many of `size` bytes --rate lets through now; meter_take() spends them. If none, sets
 * `*wait_ms`. */
size_t meter_pace(const struct meter *meter, size_t size, int64_t *wait_ms);

/* Milliseconds until --duration ends the flow, or INT64_MAX. If none are left, returns 0 and fills
 * `refusal`. The clock starts with the first byte and can be reset, so ask again when they are up.
 */
int64_t meter_time_left(const struct meter *meter, struct refusal *refusal);

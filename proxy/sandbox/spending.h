/* Tokens and dollars. A request to a model holds its worst case under each limit before it leaves,
 * and is charged what it used when that is known. Holds are kept in the usage file, so those that a
 * crash leaves count as spent. */
#pragma once

#include "proxy/sandbox/budget.h"

struct spending {
    uint64_t tokens, cost;
};

/* Embedded, zeroed, in the request. */
struct hold {
    struct spending amount;
    struct held_counter *counters;
    size_t count;
};

/* Whether a limit of this kind, LIMIT_TOKENS or LIMIT_COST, binds the meter. */
bool meter_limits(const struct meter *meter, enum limit_kind kind);

enum hold_result {
    HOLD_TAKEN,
    HOLD_MUST_WAIT, /* it does not fit beside those in flight */
    HOLD_REFUSED,
};

/* Holds `worst`. If that does not fit and nothing else is in flight, `lower` is told what is left,
 * and makes `worst` as small as it can be; it returns false if nothing would do. */
enum hold_result hold_take(struct hold *hold, const struct meter *meter, struct spending worst,
                           bool (*lower)(void *context, struct spending left,
                                         struct spending *worst),
                           void *context, struct refusal *refusal);

/* Gives back the hold, if there is one, and charges what was used. */
void hold_settle(struct hold *hold, const struct meter *meter, struct spending used);

/* False if a limit on tokens or cost is used up. What is only held does not count. */
bool hold_can_go_on(const struct meter *meter, struct refusal *refusal);

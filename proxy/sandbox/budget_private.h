/* What budget.c and spending.c share. */
#pragma once

#include "proxy/sandbox/budget.h"

/* The time of one decision. */
struct moment {
    int64_t wall_ms, steady_ms;
};

/* The limit that leaves a flow the least. Its gauge is NULL if none does. */
struct tightest_limit {
    const struct gauge *gauge;
    enum limit_kind kind;
    uint64_t used, left;
};

static inline const struct gauge *meter_gauge(const struct meter *meter, size_t index)
{
    return index < METER_INLINE_GAUGES ? &meter->near[index]
                                       : &meter->far[index - METER_INLINE_GAUGES];
}

static inline uint64_t gauge_cap(const struct gauge *gauge, enum limit_kind kind)
{
    return gauge->scope ? gauge->scope->caps[kind] : LIMIT_NONE;
}

/* Takes the lock and brings the counters up to date. */
struct moment meter_begin(const struct meter *meter);
void meter_unlock(const struct meter *meter);

void meter_tighten_by_gauges(struct tightest_limit *tightest, const struct meter *meter,
                             enum limit_kind kind, struct moment now);

/* Makes `tightest` the tighter of itself and the limits of this kind. */
static inline void meter_tighten(struct tightest_limit *tightest, const struct meter *meter,
                                 enum limit_kind kind, struct moment now)
{
    if (meter->kinds >> kind & 1)
        meter_tighten_by_gauges(tightest, meter, kind, now);
}

/* Explains why `wanted` more did not fit. Returns false. */
bool meter_refuse(const struct meter *meter, const struct tightest_limit *tightest, uint64_t wanted,
                  struct refusal *refusal);

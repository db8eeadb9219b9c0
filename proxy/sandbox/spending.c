#include "proxy/sandbox/spending.h"

#include <stdlib.h>

#include "proxy/sandbox/budget_private.h"

struct held_counter {
    struct counter *counter;
    uint64_t epoch;
};

static const enum limit_kind kinds[] = {LIMIT_TOKENS, LIMIT_COST};

static uint64_t *part_of(struct spending *spending, enum limit_kind kind)
{
    return kind == LIMIT_TOKENS ? &spending->tokens : &spending->cost;
}

static uint64_t held_of(const struct gauge *gauge, enum limit_kind kind)
{
    const struct reservation *reservation = tally_reservation(gauge->counter->tally);

    return kind == LIMIT_TOKENS ? reservation->held_tokens : reservation->held_cost;
}

static uint64_t used_of(const struct gauge *gauge, enum limit_kind kind)
{
    return limit_used(kind, tally_usage(gauge->counter->tally));
}

static void subtract(_Atomic uint64_t *count, uint64_t amount)
{
    uint64_t old = *count;

    while (!atomic_compare_exchange_weak(count, &old, old > amount ? old - amount : 0))
        continue;
}

bool meter_limits(const struct meter *meter, enum limit_kind kind)
{
    return meter->kinds >> kind & 1;
}

static bool is_crowded(const struct meter *meter, enum limit_kind kind, uint64_t wanted)
{
    for (size_t i = 0; i < meter->gauge_count; i++) {
        const struct gauge *gauge = meter_gauge(meter, i);
        uint64_t cap = gauge_cap(gauge, kind), held = held_of(gauge, kind);

        if (cap != LIMIT_NONE && held && used_of(gauge, kind) + held + wanted > cap)
            return true;
    }
    return false;
}

/* False if the disk could not be told, and the limit then counts as spent. */
static bool hold_on(const struct gauge *gauge, struct spending amount)
{
    struct reservation *reservation = tally_reservation(gauge->counter->tally);
    bool ok = true;

    reservation->held_tokens += amount.tokens;
    reservation->held_cost += amount.cost;
    gauge->counter->held_tokens += amount.tokens;
    gauge->counter->held_cost += amount.cost;
    gauge->counter->meters++;
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (gauge_cap(gauge, kinds[i]) != LIMIT_NONE)
            ok &= usage_counters_reserve(
                gauge->owner->runtime->account,
                kinds[i] == LIMIT_TOKENS ? &reservation->tokens : &reservation->cost,
                used_of(gauge, kinds[i]) + held_of(gauge, kinds[i]), gauge_cap(gauge, kinds[i]));
    return ok;
}

static bool hold_everywhere(struct hold *hold, const struct meter *meter, struct spending amount)
{
    bool ok = true;

    *hold = (struct hold){amount, xcalloc(meter->gauge_count, sizeof(*hold->counters)),
                          meter->gauge_count};
    for (size_t i = 0; i < hold->count; i++) {
        struct counter *counter = meter_gauge(meter, i)->counter;

        hold->counters[i] =
            (struct held_counter){counter, tally_reservation(counter->tally)->epoch};
        ok &= hold_on(meter_gauge(meter, i), amount);
    }
    return ok;
}

/* The tightest limit of each kind. Returns one that is used up, or NULL. */
static const struct tightest_limit *find_limits(const struct meter *meter, struct moment now,
                                                struct tightest_limit limits[COUNT_OF(kinds)])
{
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        limits[i] = (struct tightest_limit){.left = UINT64_MAX};
        meter_tighten(&limits[i], meter, kinds[i], now);
    }
    return !limits[0].left ? &limits[0] : !limits[1].left ? &limits[1] : NULL;
}

/* hold_settle() may hold no lock. It lowers `own` last, so that is read first. */
static void count_surplus(uint64_t own, _Atomic uint64_t *held, _Atomic uint64_t *used)
{
    uint64_t all = *held;

    if (all > own) {
        *used += all - own;
        subtract(held, all - own);
    }
}

/* Once this is the only proxy process, what another holds will never be settled. */
static void count_abandoned_holds(const struct meter *meter)
{
    for (size_t i = 0; !meter->sandbox->shared_limits && i < meter->gauge_count; i++) {
        const struct counter *counter = meter_gauge(meter, i)->counter;
        struct reservation *reservation = tally_reservation(counter->tally);

        count_surplus(counter->held_tokens, &reservation->held_tokens, &counter->tally->tokens);
        count_surplus(counter->held_cost, &reservation->held_cost, &counter->tally->cost);
    }
}

enum hold_result hold_take(struct hold *hold, const struct meter *meter, struct spending worst,
                           bool (*lower)(void *context, struct spending left,
                                         struct spending *worst),
                           void *context, struct refusal *refusal)
{
    struct tightest_limit limits[COUNT_OF(kinds)];
    struct moment now = meter_begin(meter);

    count_abandoned_holds(meter);

    const struct tightest_limit *spent = find_limits(meter, now, limits);
    struct spending left = {limits[0].left, limits[1].left};
    bool waits = !spent && (is_crowded(meter, LIMIT_TOKENS, worst.tokens) ||
                            is_crowded(meter, LIMIT_COST, worst.cost));

    if (!spent && !waits && (worst.tokens > left.tokens || worst.cost > left.cost) &&
        !lower(context, left, &worst))
        spent = &limits[worst.tokens <= left.tokens];
    if (!spent && !waits && !hold_everywhere(hold, meter, worst))
        spent = find_limits(meter, now, limits);
    meter_unlock(meter);
    if (spent)
        meter_refuse(meter, spent, *part_of(&worst, spent->kind), refusal);
    return spent ? HOLD_REFUSED : waits ? HOLD_MUST_WAIT : HOLD_TAKEN;
}

void hold_settle(struct hold *hold, const struct meter *meter, struct spending used)
{
    meter_begin(meter);
    for (size_t i = 0; i < meter->gauge_count; i++) {
        meter_gauge(meter, i)->counter->tally->tokens += used.tokens;
        meter_gauge(meter, i)->counter->tally->cost += used.cost;
    }
    for (size_t i = 0; i < hold->count; i++) {
        struct tally *tally = hold->counters[i].counter->tally;
        struct reservation *reservation = tally_reservation(tally);
        /* Or else the file was opened again, and the hold counted as that of a crash. */
        bool is_held = reservation->epoch == hold->counters[i].epoch;

        subtract(is_held ? &reservation->held_tokens : &tally->tokens, hold->amount.tokens);
        subtract(is_held ? &reservation->held_cost : &tally->cost, hold->amount.cost);
        hold->counters[i].counter->held_tokens -= hold->amount.tokens;
        hold->counters[i].counter->held_cost -= hold->amount.cost;
        hold->counters[i].counter->meters--;
    }
    meter_unlock(meter);
    free(hold->counters);
    *hold = (struct hold){0};
}

bool hold_can_go_on(const struct meter *meter, struct refusal *refusal)
{
    struct tightest_limit limits[COUNT_OF(kinds)];
    const struct tightest_limit *spent = find_limits(meter, meter_begin(meter), limits);

    meter_unlock(meter);
    return !spent || meter_refuse(meter, spent, 1, refusal);
}

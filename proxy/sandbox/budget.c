#include "proxy/sandbox/budget_private.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/units.h"
#include "proxy/sandbox/shared_limits.h"

enum {
    NS_PER_MS = 1000000,
    BURST_NS = 100 * NS_PER_MS, /* an idle flow may catch up on this much of its rate */
    SIP_NS = 10 * NS_PER_MS,    /* a paced one waits until it may send this much */
};

static bool is_scoped(const struct gauge *gauge)
{
    return gauge->scope && gauge->scope->key != 0;
}

static void add_gauge(struct meter *meter, struct gauge gauge)
{
    size_t index = meter->gauge_count++;

    if (index < METER_INLINE_GAUGES) {
        meter->near[index] = gauge;
    } else {
        index -= METER_INLINE_GAUGES;
        meter->far = xreallocarray(meter->far, index + 1, sizeof *meter->far);
        meter->far[index] = gauge;
    }
    for (enum limit_kind kind = 0; gauge.scope && kind < LIMIT_KINDS; kind++)
        meter->kinds |= (unsigned)(gauge.scope->caps[kind] != LIMIT_NONE) << kind;
    meter->paced |= gauge_cap(&gauge, LIMIT_RATE) != LIMIT_NONE;
    meter->timed |= meter->paced || gauge_cap(&gauge, LIMIT_DURATION) != LIMIT_NONE ||
                    (gauge.scope && gauge.scope->window != WINDOW_NONE);
}

static void lock(const struct meter *meter)
{
    if (!meter->lock)
        return;
    pthread_mutex_lock(meter->lock);
    if (meter->sandbox->shared_limits)
        shared_limits_lock(meter->sandbox->shared_limits);
}

void meter_unlock(const struct meter *meter)
{
    if (!meter->lock)
        return;
    if (meter->sandbox->shared_limits)
        shared_limits_unlock(meter->sandbox->shared_limits);
    pthread_mutex_unlock(meter->lock);
}

/* NULL unless the gauge has a limit of this kind, and other proxy processes count under it too. */
static struct shared_counter *shared_counter(const struct gauge *gauge, enum limit_kind kind)
{
    struct shared_limits *limits = gauge->owner->shared_limits;

    return limits && gauge_cap(gauge, kind) != LIMIT_NONE
               ? shared_limits_counter(limits, gauge->owner->name, gauge->scope->key)
               : NULL;
}

static uint64_t open_flows(const struct gauge *gauge)
{
    const struct shared_counter *shared = shared_counter(gauge, LIMIT_CONNECTIONS);
    uint64_t own = gauge->counter->flows, all = shared ? shared->flows : 0;

    return all > own ? all : own;
}

/* Takes or gives back the flow's place under each connection limit. */
static void count_flow(const struct meter *meter, int change)
{
    for (size_t i = 0; i < meter->gauge_count; i++) {
        struct shared_counter *shared = shared_counter(meter_gauge(meter, i), LIMIT_CONNECTIONS);

        meter_gauge(meter, i)->counter->flows += (size_t)change;
        if (shared)
            shared->flows += (uint64_t)change;
    }
}

void meter_release(struct meter *meter)
{
    if (meter->admitted)
        count_flow(meter, -1);
    for (size_t i = 0; i < meter->gauge_count; i++)
        if (is_scoped(meter_gauge(meter, i)))
            meter_gauge(meter, i)->counter->meters--;
    free(meter->far);
    *meter = (struct meter){0};
}

static void claim_counters(struct meter *meter)
{
    for (size_t i = 0; i < meter->gauge_count; i++) {
        struct gauge *gauge = (struct gauge *)meter_gauge(meter, i);

        if (!is_scoped(gauge))
            continue;
        gauge->counter =
            usage_counters_counter(gauge->owner->runtime->account,
                                   policy_limits(gauge->owner->rules.policy), gauge->scope);
        gauge->counter->meters++;
    }
}

void meter_bind(struct meter *meter, const struct sandbox *sandbox, const struct host *host,
                const struct address *address, uint16_t port)
{
    struct meter old = *meter;
    const struct sandbox *root = sandbox;

    while (root->parent)
        root = root->parent;
    *meter = (struct meter){.sandbox = sandbox, .admitted = old.admitted, .counted = old.counted};
    for (const struct sandbox *owner = sandbox; owner; owner = owner->parent) {
        const struct limit_set *set = policy_limits(owner->rules.policy);

        add_gauge(meter,
                  (struct gauge){owner, &owner->runtime->account->totals, limit_set_find(set, 0)});
        for (size_t i = 0; i < set->count; i++) {
            const struct limit_scope *scope = &set->scopes[i];

            if (!limit_scope_covers(scope, host, address, port))
                continue;
            meter->lock = &root->runtime->account->lock;
            if (scope->key != 0)
                add_gauge(meter, (struct gauge){owner, NULL, scope});
        }
    }

    /* One step, so that no other flow sees this one counted twice, or not at all. */
    lock(meter);
    claim_counters(meter);
    if (meter->admitted)
        count_flow(meter, 1);
    meter_release(&old);
    meter_unlock(meter);
}

static int64_t advance(const struct gauge *gauge, struct moment now)
{
    return usage_counters_advance(gauge->owner->runtime->account, gauge->counter,
                                  gauge->scope->window, now.wall_ms, now.steady_ms);
}

/* The clocks are read under the lock, so that
 * decisions are made in the order of their times. */
struct moment meter_begin(const struct meter *meter)
{
    lock(meter);
    if (!meter->timed)
        return (struct moment){0};

    struct moment now = {clock_wall_ms(), clock_steady_ms()};

    for (size_t i = 0; i < meter->gauge_count; i++)
        if (meter_gauge(meter, i)->scope)
            advance(meter_gauge(meter, i), now);
    return now;
}

static uint64_t used_of(const struct gauge *gauge, enum limit_kind kind, struct moment now)
{
    if (kind == LIMIT_DURATION)
        return (uint64_t)advance(gauge, now);
    if (kind == LIMIT_CONNECTIONS)
        return open_flows(gauge);
    return limit_used(kind, tally_usage(gauge->counter->tally));
}

static struct usage_counters *account_of(const struct gauge *gauge)
{
    return gauge->owner->runtime->account;
}

/* A limit whose count is lost is spent. Connections are not counted in the file. */
static bool is_lost(const struct gauge *gauge, enum limit_kind kind)
{
    return kind != LIMIT_CONNECTIONS && !usage_file_is_intact(account_of(gauge)->usage_file);
}

void meter_tighten_by_gauges(struct tightest_limit *tightest, const struct meter *meter,
                             enum limit_kind kind, struct moment now)
{
    for (size_t i = 0; meter->lock && i < meter->gauge_count; i++) {
        const struct gauge *gauge = meter_gauge(meter, i);
        uint64_t cap = gauge_cap(gauge, kind);

        if (cap == LIMIT_NONE)
            continue;

        uint64_t used = used_of(gauge, kind, now);
        uint64_t left = used < cap && !is_lost(gauge, kind) ? cap - used : 0;

        if (left < tightest->left)
            *tightest = (struct tightest_limit){gauge, kind, used, left};
    }
}

/* What is left for bytes that go this way; nothing, once the time is up. */
static struct tightest_limit find_room(const struct meter *meter, enum direction direction,
                                       struct moment now)
{
    struct tightest_limit tightest = {.left = UINT64_MAX};

    meter_tighten(&tightest, meter, LIMIT_DURATION, now);
    if (tightest.left > 0)
        tightest.left = UINT64_MAX;
    meter_tighten(&tightest, meter, direction == UPLOAD ? LIMIT_UPLOAD : LIMIT_DOWNLOAD, now);
    meter_tighten(&tightest, meter, LIMIT_BYTES, now);
    return tightest;
}

bool meter_refuse(const struct meter *meter, const struct tightest_limit *tightest, uint64_t wanted,
                  struct refusal *refusal)
{
    const struct gauge *gauge = tightest->gauge;

    if (is_lost(gauge, tightest->kind)) {
        refusal_set(refusal, REASON_BUDGET_EXHAUSTED,
                    "the usage file of the sandbox %s is damaged, so its limits count as spent",
                    gauge->owner->name);
        FIX_SET(&refusal->fix, gauge->owner->name, "usage", "--reset");
        return false;
    }
    return limit_explain(&(struct shortfall){gauge->scope, tightest->kind, gauge->owner->name,
                                             gauge->owner != meter->sandbox, tightest->used,
                                             wanted},
                         refusal);
}

/* Before `size` more of an upload, a download or the requests is used, has the disk hold at least
 * that count for each limit on it. False if it failed, and the limit then counts as spent. */
static bool reserve(const struct meter *meter, enum limit_kind kind, uint64_t size)
{
    for (size_t i = 0; i < meter->gauge_count; i++) {
        const struct gauge *gauge = meter_gauge(meter, i);
        struct reservation *reservation = tally_reservation(gauge->counter->tally);
        uint64_t cap = gauge_cap(gauge, kind);

        if (kind != LIMIT_REQUESTS && gauge_cap(gauge, LIMIT_BYTES) < cap)
            cap = gauge_cap(gauge, LIMIT_BYTES);
        if (cap == LIMIT_NONE)
            continue;

        _Atomic uint64_t *reserved = kind == LIMIT_UPLOAD     ? &reservation->upload
                                     : kind == LIMIT_DOWNLOAD ? &reservation->download
                                                              : &reservation->requests;
        uint64_t used = limit_used(kind, tally_usage(gauge->counter->tally));

        if (!usage_counters_reserve(account_of(gauge), reserved, used + size, cap))
            return false;
    }
    return true;
}

bool meter_admit(struct meter *meter, uint64_t upload, struct refusal *refusal)
{
    struct moment now = meter_begin(meter);
    struct tightest_limit any = {.left = 1}, room = find_room(meter, UPLOAD, now);

    for (enum limit_kind kind = 0; kind < LIMIT_RATE; kind++)
        if (!limit_is_on_models(kind))
            meter_tighten(&any, meter, kind, now);
    if (meter->lock && any.left && room.left >= upload && !reserve(meter, LIMIT_REQUESTS, 1))
        meter_tighten(&any, meter, LIMIT_REQUESTS, now);
    if (any.left && room.left >= upload) {
        for (size_t i = 0; i < meter->gauge_count; i++)
            meter_gauge(meter, i)->counter->tally->requests++;
        if (!meter->admitted)
            count_flow(meter, 1);
        meter->admitted = meter->counted = true;
    }
    meter_unlock(meter);
    if (room.left < upload)
        return meter_refuse(meter, &room, upload, refusal);
    return any.left || meter_refuse(meter, &any, 1, refusal);
}

void meter_refund(struct meter *meter)
{
    for (size_t i = 0; meter->counted && i < meter->gauge_count; i++) {
        _Atomic uint64_t *requests = &meter_gauge(meter, i)->counter->tally->requests;
        uint64_t old = *requests;

        /* A reset or a new window may have taken it back already. */
        while (old > 0 && !atomic_compare_exchange_weak(requests, &old, old - 1))
            continue;
    }
    meter->counted = false;
}

bool meter_fits(const struct meter *meter, enum direction direction, uint64_t size,
                struct refusal *refusal)
{
    struct tightest_limit room = find_room(meter, direction, meter_begin(meter));

    meter_unlock(meter);
    return size <= room.left || meter_refuse(meter, &room, size, refusal);
}

/* For how long the gauge has been earning bytes that it has not sent; negative if it is in debt. */
static int64_t credit_ns(const struct gauge *gauge, struct moment now)
{
    const struct shared_counter *shared = shared_counter(gauge, LIMIT_RATE);
    int64_t own_ns = gauge->counter->paid_ns;
    int64_t credit =
        now.steady_ms * NS_PER_MS - (shared && shared->paid_ns > own_ns ? shared->paid_ns : own_ns);

    return credit < BURST_NS ? credit : BURST_NS;
}

static void charge(const struct gauge *gauge, enum direction direction, size_t size,
                   struct moment now)
{
    struct tally *tally = gauge->counter->tally;
    uint64_t rate = gauge_cap(gauge, LIMIT_RATE);

    atomic_fetch_add(direction == UPLOAD ? &tally->upload : &tally->download, size);
    if (gauge_cap(gauge, LIMIT_DURATION) != LIMIT_NONE && !tally->started_ms) {
        tally->started_ms = now.wall_ms;
        usage_counters_sync(account_of(gauge));
    }
    if (rate == LIMIT_NONE)
        return;

    struct shared_counter *shared = shared_counter(gauge, LIMIT_RATE);

    gauge->counter->paid_ns = now.steady_ms * NS_PER_MS - credit_ns(gauge, now) +
                              (int64_t)(1e9 * (double)size / (double)rate);
    if (shared)
        shared->paid_ns = gauge->counter->paid_ns;
}

static size_t take(struct meter *meter, enum direction direction, size_t size, bool whole,
                   struct refusal *refusal)
{
    struct moment now = meter_begin(meter);
    struct tightest_limit room = find_room(meter, direction, now);
    size_t taken = size;

    if (size > room.left)
        taken = whole ? 0 : (size_t)room.left;
    if (meter->lock && taken &&
        !reserve(meter, direction == UPLOAD ? LIMIT_UPLOAD : LIMIT_DOWNLOAD, taken)) {
        room = find_room(meter, direction, now);
        taken = 0;
    }
    for (size_t i = 0; taken && i < meter->gauge_count; i++)
        charge(meter_gauge(meter, i), direction, taken, now);
    meter_unlock(meter);
    if (taken < size) {
        room.used += taken;
        room.left -= taken;
        meter_refuse(meter, &room, size - taken, refusal);
    }
    return taken;
}

size_t meter_take(struct meter *meter, enum direction direction, size_t size,
                  struct refusal *refusal)
{
    return take(meter, direction, size, false, refusal);
}

bool meter_take_all(struct meter *meter, enum direction direction, size_t size,
                    struct refusal *refusal)
{
    return take(meter, direction, size, true, refusal) == size;
}

size_t meter_pace(const struct meter *meter, size_t size, int64_t *wait_ms)
{
    if (!meter->paced)
        return size;

    struct moment now = meter_begin(meter);
    int64_t wait_ns = 0;

    for (size_t i = 0; i < meter->gauge_count; i++) {
        const struct gauge *gauge = meter_gauge(meter, i);

        if (gauge_cap(gauge, LIMIT_RATE) == LIMIT_NONE)
            continue;

        int64_t credit = credit_ns(gauge, now);
        /* One byte more, for the rate at which a whole burst earns less than one. */
        double earned = (double)credit / 1e9 * (double)gauge_cap(gauge, LIMIT_RATE) + 1;

        if (SIP_NS - credit > wait_ns)
            wait_ns = SIP_NS - credit;
        if (credit > 0 && earned < (double)size)
            size = (size_t)earned;
    }
    meter_unlock(meter);
    if (wait_ns == 0)
        return size;
    /* Not for long at a time, since the limit may be lifted meanwhile. */
    *wait_ms = wait_ns < 1000 * (int64_t)NS_PER_MS ? wait_ns / NS_PER_MS + 1 : 1000;
    return 0;
}

int64_t meter_time_left(const struct meter *meter, struct refusal *refusal)
{
    struct tightest_limit time = {.left = INT64_MAX};

    if (!meter->timed)
        return INT64_MAX;
    meter_tighten(&time, meter, LIMIT_DURATION, meter_begin(meter));
    meter_unlock(meter);
    if (time.left == 0)
        meter_refuse(meter, &time, 1, refusal);
    return (int64_t)time.left;
}

#include "proxy/sandbox/log_throttle.h"

#include <stdlib.h>

#include "log/mergeable.h"

enum { TURN_MS = 20 };

struct throttled {
    struct share *share;
    struct log_queue_waits waits;
    int64_t paced_until_ms; /* 0 if it was never paced */
    uint64_t counts[TRAFFIC_EVENTS][OUTCOME_COUNT];
    LIST_ENTRY(throttled) link;
};

static struct throttled *find(const struct log_throttle *throttle, const struct share *share)
{
    struct throttled *throttled = LIST_FIRST(&throttle->all);

    while (throttled && throttled->share != share)
        throttled = LIST_NEXT(throttled, link);
    return throttled;
}

static void wake_within(struct log_throttle *throttle, int64_t delay_ms)
{
    if (!throttle->timer.due_ms ||
        delay_ms < throttle->timer.due_ms - loop_now_ms(throttle->timer.loop))
        timer_set(&throttle->timer, delay_ms);
}

static struct throttled *find_or_add(struct log_throttle *throttle, struct share *share)
{
    struct throttled *throttled = find(throttle, share);

    if (!throttled) {
        throttled = xcalloc(1, sizeof(*throttled));
        throttled->share = share;
        share->pins++;
        TAILQ_INIT(&throttled->waits);
        LIST_INSERT_HEAD(&throttle->all, throttled, link);
    }
    wake_within(throttle, TURN_MS);
    return throttled;
}

static void forget(struct throttled *throttled)
{
    LIST_REMOVE(throttled, link);
    throttled->share->pins--;
    free(throttled);
}

static void emit_counts(struct log_throttle *throttle, struct throttled *throttled)
{
    for (int event = 0; event < TRAFFIC_EVENTS; event++) {
        for (int verdict = 0; verdict < OUTCOME_COUNT; verdict++) {
            struct record record = {.event = event,
                                    .sandbox = slice_of(throttled->share->name),
                                    .verdict = verdict,
                                    .kind = SLICE("merged"),
                                    .count = throttled->counts[event][verdict]};

            if (record.count)
                log_queue_emit(throttle->log_queue, &record);
            throttled->counts[event][verdict] = 0;
        }
    }
}

/* A paced sandbox goes one at a time, so that the supervisor can answer each with a delay. */
static void release(struct log_throttle *throttle, struct throttled *throttled, bool available)
{
    struct log_queue_wait *wait;

    while ((wait = TAILQ_FIRST(&throttled->waits))) {
        log_queue_cancel(throttle->log_queue, wait);
        wait->done(wait, available);
        if (available &&
            (throttled->paced_until_ms || !share_has_room(throttled->share, RESOURCE_LOG_QUEUE, 0)))
            break;
    }
}

static void take_turn(struct timer *timer)
{
    struct log_throttle *throttle = CONTAINER_OF(timer, struct log_throttle, timer);
    bool available = log_queue_is_available(throttle->log_queue);

    for (struct throttled *each = LIST_FIRST(&throttle->all), *next; each; each = next) {
        bool has_room = share_has_room(each->share, RESOURCE_LOG_QUEUE, 0);
        int64_t left_ms = each->paced_until_ms - loop_now_ms(timer->loop);

        next = LIST_NEXT(each, link);
        if (has_room)
            emit_counts(throttle, each);
        if (has_room && left_ms <= 0 && TAILQ_EMPTY(&each->waits)) {
            forget(each);
            continue;
        }
        if (!available || (has_room && left_ms <= 0))
            release(throttle, each, available);
        wake_within(throttle, has_room && left_ms > TURN_MS ? left_ms : TURN_MS);
    }
}

bool log_throttle_holds(const struct log_throttle *throttle, const struct share *share)
{
    const struct throttled *throttled = find(throttle, share);

    return throttled && (throttled->paced_until_ms || !TAILQ_EMPTY(&throttled->waits));
}

struct log_queue_waits *log_throttle_waits(struct log_throttle *throttle, struct share *share)
{
    return &find_or_add(throttle, share)->waits;
}

void log_throttle_pace(struct log_throttle *throttle, struct share *share, int64_t delay_ms)
{
    find_or_add(throttle, share)->paced_until_ms = loop_now_ms(throttle->timer.loop) + delay_ms;
}

void log_throttle_count(struct log_throttle *throttle, struct share *share,
                        const struct record *record)
{
    find_or_add(throttle, share)->counts[record->event][record->verdict] += record_weight(record);
}

void log_throttle_emit_counts(struct log_throttle *throttle)
{
    struct throttled *throttled;

    LIST_FOREACH (throttled, &throttle->all, link)
        emit_counts(throttle, throttled);
}

void log_throttle_init(struct log_throttle *throttle, struct log_queue *log_queue,
                       struct loop *loop)
{
    throttle->log_queue = log_queue;
    timer_init(&throttle->timer, loop, take_turn);
}

void log_throttle_free(struct log_throttle *throttle)
{
    for (struct throttled *each = LIST_FIRST(&throttle->all), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        forget(each);
    }
    timer_stop(&throttle->timer);
}

#include "proxy/supervisor/log/recorder.h"

#include <stdlib.h>

#include "log/mergeable.h"
#include "proxy/supervisor/log/history_share.h"
#include "proxy/supervisor/log/merge_identical.h"

enum { REPEATS_MS = 1000, IDENTICAL_MS = 30000 };

struct recorder {
    struct loop *loop;
    struct ancestor_cache *ancestor_cache;
    recorder_store *store;
    void *context;

    struct history history;
    struct merge_repeats *repeats;
    struct merge_identical identical;
    struct timer repeats_due, identical_due;
};

/* Completes the record, and returns the share that pays for it. */
static struct history_share *attribute(struct recorder *recorder, struct record *record)
{
    const struct ancestors *ancestors = ancestors_of(recorder->ancestor_cache, record->sandbox);

    record->run_of = ancestors_run_of(ancestors);
    attribution_apply(&ancestors->attribution, record);
    if (ancestors->removed && !record->run_of.length)
        return history_share_of_removed(&recorder->history);
    return history_share_of(&recorder->history,
                            record->run_of.length ? record->run_of : record->sandbox,
                            loop_now_ms(recorder->loop));
}

static struct recorded store_charged(struct recorder *recorder, struct history_share *share,
                                     const struct record *record)
{
    size_t size = recorder->store(recorder->context, record);

    return (struct recorded){
        .lost = size == 0,
        .delay_ms = history_charge(&recorder->history, share, size, loop_now_ms(recorder->loop))};
}

static void store_merged(void *recorder, const struct record *merged)
{
    struct record record = *merged;

    store_charged(recorder, attribute(recorder, &record), &record);
}

static void start_timer(struct timer *timer, int64_t delay_ms)
{
    if (!timer->due_ms)
        timer_set(timer, delay_ms);
}

static bool merge(struct recorder *recorder, const struct record *record, bool low, bool crowded)
{
    int64_t now_ms = loop_now_ms(recorder->loop);

    if (record_is_mergeable(record)) {
        start_timer(&recorder->repeats_due, REPEATS_MS);
        return merge_repeats_absorb(recorder->repeats, record, low || crowded, now_ms);
    }
    /* Nobody knows yet whether a connection will come to anything, but its sandbox's last did not.
     */
    if (!low && (record->event != EVENT_CONNECT ||
                 !merge_repeats_is_merging(recorder->repeats, record, now_ms)))
        return false;
    start_timer(&recorder->identical_due, IDENTICAL_MS);
    return merge_identical_absorb(&recorder->identical, record);
}

struct recorded recorder_take(struct recorder *recorder, const struct record *record, bool crowded)
{
    struct record whole = *record;
    struct history_share *share = attribute(recorder, &whole);

    if (merge(recorder, record, history_is_low(&recorder->history, share), crowded))
        return (struct recorded){.merged = true};
    /* Merging may have stored other sandboxes' counts, which ends what attribute() lent. */
    if (record_is_mergeable(record))
        share = attribute(recorder, &whole);
    return store_charged(recorder, share, &whole);
}

void recorder_write(struct recorder *recorder, const struct record *record)
{
    struct record whole = *record;

    attribute(recorder, &whole);
    recorder->store(recorder->context, &whole);
}

static void release_repeats(struct timer *timer)
{
    struct recorder *recorder = CONTAINER_OF(timer, struct recorder, repeats_due);

    if (merge_repeats_release(recorder->repeats, loop_now_ms(recorder->loop), false))
        timer_set(timer, REPEATS_MS);
}

static void release_identical(struct timer *timer)
{
    merge_identical_release(&CONTAINER_OF(timer, struct recorder, identical_due)->identical);
}

void recorder_release(struct recorder *recorder)
{
    merge_repeats_release(recorder->repeats, loop_now_ms(recorder->loop), true);
    merge_identical_release(&recorder->identical);
}

void recorder_forget(struct recorder *recorder, const char *sandbox)
{
    recorder_release(recorder);
    history_forget(&recorder->history, sandbox);
    merge_repeats_forget(recorder->repeats, sandbox);
}

void recorder_report(struct recorder *recorder, json_t *report)
{
    history_report(&recorder->history, report, loop_now_ms(recorder->loop));
}

struct recorder *recorder_new(struct loop *loop, const struct log_settings *settings,
                              bool is_stream, struct ancestor_cache *ancestor_cache,
                              recorder_store *store, void *context)
{
    struct recorder *recorder = xmalloc(sizeof(*recorder));

    *recorder = (struct recorder){.loop = loop,
                                  .ancestor_cache = ancestor_cache,
                                  .store = store,
                                  .context = context,
                                  .repeats = merge_repeats_new(store_merged, recorder),
                                  .identical = {.emit = store_merged, .context = recorder}};
    history_init(&recorder->history, settings, is_stream);
    timer_init(&recorder->repeats_due, loop, release_repeats);
    timer_init(&recorder->identical_due, loop, release_identical);
    return recorder;
}

void recorder_free(struct recorder *recorder)
{
    timer_stop(&recorder->repeats_due);
    timer_stop(&recorder->identical_due);
    merge_repeats_free(recorder->repeats);
    history_free(&recorder->history);
    free(recorder);
}

#include "proxy/supervisor/log/history_share.h"

#include <stdio.h>
#include <stdlib.h>

#include "proxy/sandbox/shares.h"

enum {
    REFILL_SECONDS = 4 * 24 * 3600, /* for as much as the log keeps */
    /* Whoever keeps a very short log does not mean to stop traffic with it. */
    LEAST_SIZE = 1024 * 1024,
    LEAST_BYTES_PER_SECOND = 1024,
    ASSURED_PART = 64,
};

/* The pool is half of what is kept, so that all sandboxes together cannot replace it at once. */
void history_init(struct history *history, const struct log_settings *settings, bool is_stream)
{
    uint64_t size = settings->keep_bytes / 2, rate = settings->keep_bytes / REFILL_SECONDS;

    if (settings->keep_bytes && !is_stream)
        history->pool.size = size > LEAST_SIZE ? size : LEAST_SIZE;
    history->pool.assured = history->pool.size / ASSURED_PART;
    history->bytes_per_second = rate > LEAST_BYTES_PER_SECOND ? rate : LEAST_BYTES_PER_SECOND;
}

void history_free(struct history *history)
{
    table_free(&history->by_name, free);
}

static bool has_room(const struct history *history, const struct history_share *share,
                     uint64_t more)
{
    const struct resource_pool *pool = &history->pool;

    return share_rule_allows(share->used + more, pool->used + more, pool->size) ||
           (share->used + more <= pool->assured && pool->used < pool->size + pool->size / 2);
}

/* All get equal parts, and what one does not need goes to those after it. */
static void refill(struct history *history, int64_t now_ms)
{
    int64_t seconds = (now_ms - history->refilled_ms) / 1000;
    uint64_t left = (uint64_t)seconds * history->bytes_per_second;
    size_t waiting = history->by_name.count;

    history->refilled_ms += seconds * 1000;
    history->spent_count = 0;
    history->recent = NULL;
    for (struct history_share *share = LIST_FIRST(&history->all), *next; share && waiting;
         share = next) {
        uint64_t part = left / waiting-- + 1;

        next = LIST_NEXT(share, link);
        part = part < share->used ? part : share->used;
        left -= part < left ? part : left;
        share->used -= part;
        history->pool.used -= part;
        history->spent_count += share->used && !has_room(history, share, 0);
        if (share->used == 0) {
            LIST_REMOVE(share, link);
            free(table_remove(&history->by_name, slice_of(share->name)));
        }
    }
}

static struct history_share *find_share(struct history *history, const char *name)
{
    struct history_share *share = table_get(&history->by_name, slice_of(name));

    if (!share) {
        share = xcalloc(1, sizeof(*share));
        memcpy(share->name, name, strlen(name));
        table_put(&history->by_name, slice_of(share->name), share);
        LIST_INSERT_HEAD(&history->all, share, link);
    }
    return share;
}

struct history_share *history_share_of(struct history *history, struct slice sandbox,
                                       int64_t now_ms)
{
    if (now_ms - history->refilled_ms >= 1000)
        refill(history, now_ms);
    if (history->recent && slice_equals(slice_of(history->recent->name), sandbox))
        return history->recent;

    char name[SANDBOX_NAME_MAX + 1];

    /* The proxy process may have sent any bytes. */
    (void)snprintf(name, sizeof(name), "%.*s", SLICE_ARGS(sandbox));
    if (!sandbox_name_check(name, NULL))
        name[0] = '\0';

    return history->recent = find_share(history, name);
}

struct history_share *history_share_of_removed(struct history *history)
{
    return find_share(history, "(removed)");
}

void history_forget(struct history *history, const char *sandbox)
{
    struct history_share *share = table_remove(&history->by_name, slice_of(sandbox));

    if (!share)
        return;
    history_share_of_removed(history)->used += share->used;
    history->recent = NULL;
    LIST_REMOVE(share, link);
    free(share);
}

bool history_is_low(const struct history *history, const struct history_share *share)
{
    return history->pool.size && !has_room(history, share, share->used / 4);
}

/* Beyond their shares, sandboxes write no faster together than the pool refills. */
int64_t history_charge(struct history *history, struct history_share *share, size_t size,
                       int64_t now_ms)
{
    if (!history->pool.size)
        return 0;
    share->used += size;
    history->pool.used += size;
    if (has_room(history, share, 0))
        return 0;

    uint64_t rivals = history->spent_count ? history->spent_count : 1;

    history->pool.shortages++;
    if (share->paced_until_ms < now_ms)
        share->paced_until_ms = now_ms;
    share->paced_until_ms += (int64_t)(size * rivals * 1000 / history->bytes_per_second) + 1;
    return share->paced_until_ms - now_ms;
}

void history_report(struct history *history, json_t *report, int64_t now_ms)
{
    const struct history_share *share;

    if (!history->pool.size)
        return;
    refill(history, now_ms);

    json_t *row = shares_report_pool(report, "log_history", &history->pool);

    LIST_FOREACH (share, &history->all, link)
        shares_report_sandbox(row, share->name, share->used);
}

/* Each sandbox's share of the log's history. What a sandbox writes counts against it and drains
 * away at a fixed rate, so that none can push the others' records out in less than days. */
#pragma once

#include <jansson.h>

#include "log/settings.h"
#include "proxy/io/resource_share.h"

struct history_share {
    uint64_t used;
    int64_t paced_until_ms;
    LIST_ENTRY(history_share) link;
    char name[SANDBOX_NAME_MAX + 1];
};

struct history {
    struct resource_pool pool; /* of size 0 if nothing is ever removed for its size */
    uint64_t bytes_per_second;
    int64_t refilled_ms;
    size_t spent_count; /* of the shares, at the last refill */
    struct table by_name;
    LIST_HEAD(, history_share) all;
    struct history_share *recent;
};

/* `history` is zeroed. A stream has no history of ours to protect. */
void history_init(struct history *history, const struct log_settings *settings, bool is_stream);
void history_free(struct history *history);

/* Valid until the next call. `sandbox` is empty for records that have none. Times are on the steady
 * clock. */
struct history_share *history_share_of(struct history *history, struct slice sandbox,
                                       int64_t now_ms);

/* Sandboxes that are gone have one share together, to which history_forget() moves what one used.
 */
struct history_share *history_share_of_removed(struct history *history);
void history_forget(struct history *history, const char *sandbox);

/* Whether it has used four fifths of what it may, from where on its repeats are merged. */
bool history_is_low(const struct history *history, const struct history_share *share);

/* Returns for how long the sandbox's new work must wait, which is 0 within its share. */
int64_t history_charge(struct history *history, struct history_share *share, size_t size,
                       int64_t now_ms);

/* Adds the row "log_history" to a report of shares. */
void history_report(struct history *history, json_t *report, int64_t now_ms);

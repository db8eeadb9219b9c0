/* Decides what becomes of each record: it is written whole or merged into a count, and charged to
 * its sandbox's share of the history. A run is charged to the sandbox that it was made from. */
#pragma once

#include <jansson.h>

#include "log/record.h"
#include "log/settings.h"
#include "proxy/io/loop.h"
#include "proxy/supervisor/log/ancestor_cache.h"

/* Queues a record for the file. Returns the size of its line, or 0 if it is lost. */
typedef size_t recorder_store(void *context, const struct record *record);

struct recorded {
    bool merged, lost;
    int64_t delay_ms; /* for which the sandbox's new work must wait */
};

/* `ancestor_cache` must outlive it. */
struct recorder *recorder_new(struct loop *loop, const struct log_settings *settings,
                              bool is_stream, struct ancestor_cache *ancestor_cache,
                              recorder_store *store, void *context);
void recorder_free(struct recorder *recorder);

/* For a worker's record. If `crowded`, it is merged if it can be, whatever its sandbox has left. */
struct recorded recorder_take(struct recorder *recorder, const struct record *record, bool crowded);
/* For the supervisor's own, which are never merged or charged. */
void recorder_write(struct recorder *recorder, const struct record *record);

/* Stores every count now. */
void recorder_release(struct recorder *recorder);

/* Frees what is kept about a sandbox that is gone. */
void recorder_forget(struct recorder *recorder, const char *sandbox);

/* Adds the history to a report of shares. */
void recorder_report(struct recorder *recorder, json_t *report);

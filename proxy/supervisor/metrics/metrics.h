/* Counts records for Prometheus. No label takes its value from what a sandbox sends. */
#pragma once

#include <jansson.h>

#include "log/record.h"

enum { METRICS_SANDBOXES_MAX = 100 }; /* later ones share one label */

/* How the log itself is doing. */
struct log_figures {
    uint64_t records, merged, lost;
    bool writable;
};

struct metrics *metrics_new(void);
/* Harmless on NULL. */
void metrics_free(struct metrics *metrics);

/* `sandbox` is a valid name, or NULL if the record belongs to none. */
void metrics_count(struct metrics *metrics, const char *sandbox, const struct record *record);

/* Frees the label of a sandbox that is gone, with its counts. */
void metrics_forget(struct metrics *metrics, const char *sandbox);

/* Appends the text exposition format, version 0.0.4. */
void metrics_format(const struct metrics *metrics, const struct log_figures *log,
                    struct buffer *out);
/* Appends a report of shares, as proxy/sandbox/shares.h describes it. */
void metrics_format_shares(json_t *shares, struct buffer *out);

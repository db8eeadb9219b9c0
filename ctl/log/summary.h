/* Adds records up by host. What it counts is attempts: each request, and each connection that
 * carried none. Lookups count only for a host that was refused and never connected to, and a
 * request that waits for approval does not count yet. */
#pragma once

#include "ctl/log/attempt_count.h"
#include "log/line_parser.h"
#include "rules/judge.h"

enum { SUMMARY_HOSTS_MAX = 50000 }; /* further ones share the row "(others)" */

struct summary_row {
    uint64_t attempts[OUTCOME_COUNT];
    uint64_t bytes_up, bytes_down;
    int64_t first_ms, last_ms;
    char rule[RULE_ID_SIZE]; /* the id of the last rule that decided, or "" */
    enum reason reason;      /* of the last refusal or failure */

    uint64_t refused_lookups, merged_connects, merged_requests;
    char *host; /* "(none)" for what named none; not made printable */
};

/* A zeroed one is empty. */
struct summary {
    uint64_t records;
    json_t *models; /* see log/model_totals.h; NULL while there are none */
    /* These three are set by summary_finish(). */
    struct summary_row total;
    struct summary_row **rows; /* the busiest first */
    size_t row_count;

    struct table hosts;
    struct attempt_count pairing;
};

/* Records must come in the log's order. */
void summary_add(struct summary *summary, const struct log_entry *entry);
/* Called once, after the last record. */
void summary_finish(struct summary *summary);
void summary_free(struct summary *summary);

/* The steps of those, for a caller that keeps rows of its own. summary_wants() sees every record,
 * and says whether it goes into a row. A row is finished once, and then merged. */
bool summary_wants(struct attempt_count *pairing, const struct record *record);
void summary_row_add(struct summary_row *row, struct attempt_count *pairing,
                     const struct record *record);
void summary_row_finish(struct summary_row *row);
void summary_row_merge(struct summary_row *total, const struct summary_row *row);

/* Appends the row as a JSON object. */
void summary_row_json(const struct summary_row *row, struct buffer *out);

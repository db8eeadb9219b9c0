/* The runs that the log tells of, each with its totals, for `log runs` and the web page. */
#pragma once

#include <jansson.h>

#include "ctl/log/filter.h"

struct runs;

struct runs *runs_new(void);
void runs_free(struct runs *runs);

/* Takes every record, in order. */
void runs_add(struct runs *runs, const struct log_entry *entry);

/* The last `most` of the runs that `wants` accepts. It sees each without its state and totals. */
struct run_choice {
    bool (*wants)(const json_t *run, const void *context);
    const void *context;
    size_t most;
    size_t count; /* starts at 0, and becomes how many were accepted */
};

/* A new list, oldest first, of the objects that docs/review.md describes. A name can be used again,
 * so a run's records are those of its "sandbox" from "seq" to "last_seq". `choice` may be NULL. */
json_t *runs_to_json(const struct runs *runs, const struct state *state, struct run_choice *choice);

/* The same from one reading of the log, for the runs whose start the filter accepts. */
json_t *runs_list(const struct filter *filter, const struct state *state, struct diag *diag);

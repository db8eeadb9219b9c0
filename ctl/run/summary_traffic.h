/* The sections of a run's summary that tell of its traffic. `totals` is from run_counts_totals().
 */
#pragma once

#include "common/store/state.h"
#include "ctl/run/summary.h"

/* "blocked", "failed" and "unlisted", each trouble with its cure. */
void summary_add_troubles(struct run_summary *summary, const json_t *totals,
                          const struct state *state, const char *sandbox);
/* "upload", "download" and "requests". The sandbox's folder must still be there. */
void summary_add_usage(struct run_summary *summary, const struct state *state, const char *sandbox);

bool summary_has_blocks(const json_t *totals);

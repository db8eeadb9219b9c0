/* The section "files" of a run's summary, as JSON and in words. */
#pragma once

#include "ctl/run/summary.h"

/* With empty lists, for autorun_sweep.h, discarded_writes.h and hidden_file_hints.h. Either may be
 * NULL.
 */
json_t *report_new(const char *workspace, const char *home);

void report_describe(struct run_summary *summary, const json_t *report);

/* Prints what must be told even where there is no summary: the changes to the workspace. */
void report_print_warnings(const json_t *report);

/* Adds up a run's records for its closing summary: what was refused, and what failed. The
 * supervisor feeds it; `egressctl run` gets the totals. Its memory is bounded, whatever the
 * records hold. */
#pragma once

#include <jansson.h>

#include "log/record.h"

enum {
    RUN_COUNTS_ROWS_MAX = 1000,
    RUN_COUNTS_FIXES_MAX = 8, /* of one row */
    RUN_COUNTS_PROGRAMS_MAX = 8,
    RUN_COUNTS_WITHHELD_MAX = 32,
    RUN_COUNTS_TEXT_MAX = 512 * 1024,
};

struct run_counts;

/* Goes on from `saved`, a result of run_counts_save(), unless that is NULL. */
struct run_counts *run_counts_new(const json_t *saved);
void run_counts_free(struct run_counts *counts);

/* False for the records of traffic that went well, but for that to models.
 * It is cheap enough to ask of every record. */
bool run_counts_wants(const struct record *record);
/* Takes a record that it wants. */
void run_counts_add(struct run_counts *counts, const struct record *record);

size_t run_counts_rows(const struct run_counts *counts);
/* True once something was refused because a limit is used up. */
bool run_counts_limit_spent(const struct run_counts *counts);

/* A new reference to all that it knows. */
json_t *run_counts_save(const struct run_counts *counts);

/* The attempts, as a new object:
 *   blocked, would_block, failed   lists of {destination, reason, count, detail, fixes}, the most
 *                                  frequent first. A fix is as fix_pack() gives it, and other
 *                                  texts are printable ASCII. "programs", if any are known, lists
 *                                  {program, cwd, pid}
 *   unlisted                       for each of those three, the attempts that are in no row
 *   withheld                       if there are any, the latest notes of releases left out
 *   models                         see model_totals_list()
 *   tools_removed                  how often each of a provider's tools was taken out
 *   limit_spent                    as above */
json_t *run_counts_totals(const struct run_counts *counts);

/* A record as a row of the page's log. The server words the cells, so that a search looks in the
 * very text that is shown. */
#pragma once

#include "log/line_parser.h"

/* False for a record that only repeats what a `request` record says. */
bool record_row_is_shown(const struct log_entry *entry);

/* Appends the text of every cell, with the time as it is `zone_ms` east of UTC. */
void record_row_text(const struct log_entry *entry, int64_t zone_ms, struct buffer *out);
/* Appends {"record": LINE, CELL: TEXT...}. */
void record_row_json(const struct log_entry *entry, struct slice line, struct buffer *out);

/* Appends the host, and its port unless that is 0, 80 or 443: the pattern of a rule for it. */
void record_row_destination(const struct record *record, struct buffer *out);
/* The record's fix, as a list in JSON. A rule that it would add to a run goes to the sandbox that
 * the run was made from, since the run's own is soon gone. */
void record_row_fix(const struct record *record, struct buffer *out);

/* Adds up what requests to models used, by model, in a JSON object:
 *
 *     {MODEL: {"requests", "input", "output", "cache_read", "cache_write", "tokens",
 * "nano_dollars", "estimated", "unpriced"}}
 *
 * The last two count requests. A name is printable, and those past a bound share "(others)". */
#pragma once

#include <jansson.h>

#include "log/record.h"

enum { MODEL_TOTALS_MAX = 64 };

/* Does nothing for a record without usage. */
void model_totals_add(json_t *totals, const struct record *record);

/* For people and programs: a new list of the same, with "model", and "cost" in dollars. */
json_t *model_totals_list(const json_t *totals);
/* Appends one of that list in words: "claude-x: $1.20, 3 requests, 10,200 tokens". */
void model_totals_describe(const json_t *row, struct buffer *out);

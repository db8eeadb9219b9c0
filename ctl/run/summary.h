/* What a run tells when it ends: one JSON object, with a section for each subject, which is shown
 * as it is or in words. */
#pragma once

#include <jansson.h>

#include "common/buffer.h"

struct run_summary {
    json_t *json;
    json_t *lines; /* the same in words */
};

/* Puts a section's value into words, by calling run_summary_note() for each line. */
typedef void run_summary_describe(struct run_summary *summary, const json_t *value);

void run_summary_init(struct run_summary *summary, const char *sandbox);
void run_summary_free(struct run_summary *summary);

/* Adds a section, and takes the reference to `value`. Without `describe` it is in the JSON only. */
void run_summary_add(struct run_summary *summary, const char *key, json_t *value,
                     run_summary_describe *describe);
/* Adds a line to the words. It may hold any bytes, and is made printable. */
void run_summary_note(struct run_summary *summary, const char *format, ...) PRINTF_LIKE(2, 3);

/* Appends the JSON, as one line of ASCII. */
void run_summary_format(const struct run_summary *summary, struct buffer *out);
/* On standard error, starting on a line of its own. `terminal_mid_line` is what the relay saw. */
void run_summary_print(const struct run_summary *summary, bool json, bool terminal_mid_line);

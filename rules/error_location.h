/* Places and quotations, for diagnostics about the text of a file. */
#pragma once

#include <jansson.h>

#include "common/text_decode.h"

/* Parses a JSON object. The diagnostic gives the line and column. */
json_t *source_parse_json(struct slice text, struct diag *diag);

/* These take valid JSON that starts at an object or an array. They return the text from a
 * member's name, its value, or an element onwards; or `json` itself if there is none such. */
struct slice source_find_key(struct slice json, const char *key);
struct slice source_find_value(struct slice json, const char *key);
struct slice source_find_element(struct slice json, size_t index);

/* Puts the line and column at which `place` starts within `text` before the diagnostic. Returns
 * false. */
bool source_blame(struct slice text, struct slice place, struct diag *diag);

/* Text to quote in a diagnostic: printable, and cut if it is long. */
struct excerpt {
    char text[128];
};
struct excerpt source_excerpt(struct slice text);

/* What a record says that its request did. */
#pragma once

#include "api/api.h"
#include "log/record.h"

/* Fills zeroed `actions` from the record, or else from its path if that is git's: a fetch needs no
 * more, and a push then has no ref. False if they are not known. Free them either way. */
bool record_actions(const struct record *record, struct api_actions *actions);

/* Appends them in words, if the record has any. The text is not yet printable. */
void record_describe_actions(const struct record *record, struct buffer *out);

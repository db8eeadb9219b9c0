/* What a sandbox holds in place of a key. */
#pragma once

#include "common/buffer.h"

enum { PLACEHOLDER_SHORTEST = 20 };

/* Appends a new random placeholder that an SDK will take for a key of the same service. All that
 * it tells of `value` is the length, the service, and whether it is hexadecimal. */
void placeholder_make(struct buffer *out, struct slice value);

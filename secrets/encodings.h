/* The ways in which a value is commonly written down: plain, in base64 at any offset, in hex,
 * percent-encoded, and inside a JSON string. */
#pragma once

#include "secrets/multi_search.h"

void spellings_add(struct needles *set, struct slice value, unsigned owner);

/* The ways in which a value is commonly written down: plain, in base64 at any offset, in hex,
 * percent-encoded, and inside a JSON string. */
#pragma once

#include "secrets/multi_search.h"

void encodings_add(struct multi_search *set, struct slice value, unsigned owner);

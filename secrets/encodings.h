/* The ways in which a value is commonly written down: plain, in lower case, in UTF-16, in base64 at
 * any offset, in hex, percent-encoded, and with the escapes of JSON and HTML. */
#pragma once

#include "secrets/multi_search.h"

void encodings_add(struct multi_search *set, struct slice value, unsigned owner);

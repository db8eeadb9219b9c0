/* One record in full, for `log show` and the web page. */
#pragma once

#include <jansson.h>

#include "common/store/state.h"

/* A new object with the members of record `seq`. If that names a capture, "captured" has it, or
 * "capture_missing" says why not. NULL if there is no such record. */
json_t *record_detail(const struct state *state, uint64_t seq, struct diag *diag);

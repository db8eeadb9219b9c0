/* What a run used and what it was refused, told on standard error when it ends. */
#pragma once

#include "common/store/state.h"

/* `mark` is from blocked_mark(). The daemon has finished with the sandbox, whose folder is still
 * there. */
void run_summary_print(const struct state *state, const char *sandbox, uint64_t mark, bool json);

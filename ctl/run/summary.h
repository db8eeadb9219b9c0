/* What a run used and what it was refused, told on standard error when it ends. */
#pragma once

#include "common/store/state.h"

/* `mark` is from blocked_mark(). The daemon has finished with the sandbox, whose folder is still
 * there. */
void run_summary_print(const struct state *state, const char *sandbox, uint64_t mark, bool json);

/* The flags of `run` that do what the command `fix` would have done to the temporary `sandbox`, or
 * NULL if there are none. The caller frees them. */
char *run_summary_flags_for(const char *fix, const char *sandbox);

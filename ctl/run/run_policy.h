/* The policy of a run's own sandbox, from its files and its flags. */
#pragma once

#include "ctl/run/run_file.h"

/* Adds to `policy` what each of `files`, which ends with NULL, and then the invocation ask for.
 * `*duration_ms` gets the limit on the run's duration, or -1. Prints warnings and errors, and
 * returns an exit status. */
int run_policy_build(const struct invocation *invocation, const struct run_file *const *files,
                     json_t *policy, int64_t *duration_ms);

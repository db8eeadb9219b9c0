/* The flags that set limits: those of `limit`, and the --max-* flags of `run`. */
#pragma once

#include "ctl/cli/command.h"
#include "rules/limit.h"

extern const struct flag limit_flags[];
extern const struct flag limit_max_flags[];

/* Adds the --max-* flags to the "limits" key of `policy`, a valid one as JSON.
 * `*duration_ms` gets the limit on its duration, or -1. False for a bad value. */
bool limit_flags_apply_max(const struct invocation *invocation, json_t *policy,
                           int64_t *duration_ms, struct diag *diag);

/* Makes the changes that the flags of `limit` ask for, and describes them in `summary`. False for
 * bad usage. */
bool limit_flags_apply(const struct invocation *invocation, struct limit_set *set,
                       struct buffer *summary, struct diag *diag);

/* How egressctl logs a change while no daemon runs. */
#pragma once

#include "common/store/state.h"

/* See ctl/daemon/state_change.h. */
struct change {
    const struct state *state;
    const char *sandbox, *summary;
    bool spec_only, edits_policy;
    struct slice found;
};

/* Appends the records that a daemon would write, under the log's lock. `note` may be NULL. */
bool change_log_offline(const struct change *change, const char *note, struct diag *diag);

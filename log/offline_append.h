/* How egressctl adds to the audit log while no daemon runs. */
#pragma once

#include "common/store/state.h"
#include "log/record.h"

/* Appends one record to the chain, under the lock that a daemon holds for as long as it runs.
 * Fails with errno EWOULDBLOCK if the lock stays taken for two seconds: a daemon is starting or
 * stopping, and the caller should try the control socket again. */
bool log_append(const struct state *state, const struct record *record, struct diag *diag);

/* egressctl's side of the control socket. */
#pragma once

#include <jansson.h>

#include "common/state.h"

/* A connection to the daemon of this state directory. Returns -1 on failure, with errno ENOENT or
 * ECONNREFUSED if none runs. */
int daemon_connect(const struct state *state, struct diag *diag);

/* Sends {"op": ...} with these descriptors and drops the reference. Returns the reply, or NULL
 * with the daemon's error. */
json_t *daemon_call(int connection, json_t *request, const int *fds, size_t fd_count,
                    struct diag *diag);

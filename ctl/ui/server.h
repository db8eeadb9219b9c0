/* The web page's HTTP server: who may ask, and which answer each path gets. */
#pragma once

#include "common/net/address.h"
#include "common/store/state.h"

struct server *server_open(const struct state *state, const struct endpoint *address,
                           struct diag *diag);
/* With the token, and opening on `sandbox` unless that is NULL. The caller frees it. */
char *server_url(const struct server *server, const char *sandbox);
/* Until SIGINT or SIGTERM. */
void server_run(struct server *server);
void server_close(struct server *server);

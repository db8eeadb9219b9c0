/* Finding out how to reach a sandbox's proxy port. */
#pragma once

#include "common/store/sandbox.h"
#include "ctl/client_setup/variables.h"

/* From this machine. `proxy` borrows from `spec`. `*bound` is the address that the port has, and
 * `*open` whether a daemon listens there. */
bool access_for_sandbox(const struct state *state, const struct sandbox_spec *spec,
                        struct proxy_access *proxy, struct endpoint *bound, bool *open,
                        struct diag *diag);

/* From the URL that trust_variables() made. `proxy` borrows from `storage`. */
bool access_from_url(const char *url, struct proxy_access *proxy, struct buffer *storage,
                     struct diag *diag);

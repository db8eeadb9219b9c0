/* Finding the ports through which a confined subject may leave. */
#pragma once

#include "ctl/firewall/scheme.h"

/* Reads the flags. If they name the ports of a daemon whose state directory is out of reach,
 * `exits->transparent` is set. */
bool exits_from_flags(const struct invocation *invocation, struct exits *exits, struct diag *diag);

/* Completes `exits` from the sandbox, and gives `spec` the listeners that it lacks for them. Saves
 * nothing. */
bool exits_from_sandbox(const struct state *state, const struct subject *subject,
                        struct sandbox_spec *spec, struct exits *exits, struct diag *diag);

/* Takes those listeners away again. */
void exits_release(struct sandbox_spec *spec);

/* Finding the ports through which a confined subject may leave. */
#pragma once

#include "ctl/firewall/rule_plan.h"

/* Reads the flags. If they name the ports of a daemon whose state directory is out of reach,
 * `exits->transparent` is set. */
bool allowed_ports_from_flags(const struct invocation *invocation, struct allowed_ports *allowed,
                              struct diag *diag);

/* Completes `allowed` from the sandbox, and gives `spec` the listeners that it lacks for them.
 * Saves nothing. */
bool allowed_ports_from_sandbox(const struct state *state, const struct subject *subject,
                                struct sandbox_spec *spec, struct allowed_ports *allowed,
                                struct diag *diag);

/* Gives a running daemon, which has no privilege left to open it, the socket on which the kernel
 * reports the sandbox's rejected packets. */
bool allowed_ports_connect_log(const struct state *state, const struct sandbox_spec *spec,
                               struct diag *diag);

/* Takes the listeners away again. */
void allowed_ports_release(struct sandbox_spec *spec);

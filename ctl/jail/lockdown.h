/* Gives up, for good, the powers that built the jail, and closes what namespaces leave open. */
#pragma once

#include "ctl/run/options.h"

/* True if Landlock can refuse connections to sockets that were bound outside. */
bool lockdown_can_refuse_sockets(void);

/* Lets the programs that this process starts set firewall rules, until lockdown_apply(). */
bool lockdown_lend_network_powers(struct diag *diag);

/* Becomes the setup's user. It binds this process and all that descend from it. */
bool lockdown_apply(const struct run_options *options, struct diag *diag);

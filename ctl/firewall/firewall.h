/* egressctl firewall: confines processes and containers that something else starts. */
#pragma once

#include "ctl/cli/command.h"

int firewall_apply(struct invocation *invocation);
int firewall_remove(struct invocation *invocation);
int firewall_show(struct invocation *invocation);
int firewall_status(struct invocation *invocation);

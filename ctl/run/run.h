/* `egressctl run`, from the flags to the exit status. */
#pragma once

#include "ctl/run/run_agent.h"

int run_jailed(struct invocation *invocation);

/* The same for an agent, or for none if that is NULL. The invocation has the flags of `run`, and
 * its operands are the program and its arguments. */
int run_agent(const struct invocation *invocation, const struct run_agent *agent);

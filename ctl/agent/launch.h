/* `egressctl agent NAME`: turns a profile into a run. */
#pragma once

#include "ctl/agent/profile.h"

int agent_launch(struct invocation *invocation);

bool agent_is_installed(const struct profile *profile);

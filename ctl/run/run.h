/* `egressctl run`, from the flags to the exit status. */
#pragma once

#include "ctl/cli/command.h"

int run_jailed(struct invocation *invocation);

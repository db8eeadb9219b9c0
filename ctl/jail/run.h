/* `egressctl run`, from the flags to the exit status. */
#pragma once

#include "ctl/command.h"

int run_jailed(struct invocation *invocation);

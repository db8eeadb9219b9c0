/* Shows what a sandbox has used, against each limit that binds it. */
#pragma once

#include "ctl/cli/command.h"

/* Prints a table with bars, or JSON. Returns an exit status. */
int usage_show(const struct invocation *invocation);

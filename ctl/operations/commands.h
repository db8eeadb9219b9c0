/* The commands that upgrade the daemon, and save and restore its state. */
#pragma once

#include "ctl/cli/command.h"

int operations_command_restart(struct invocation *invocation);
int operations_command_backup(struct invocation *invocation);
int operations_command_restore(struct invocation *invocation);

/* The commands that review the log, a file each. */
#pragma once

#include "ctl/cli/command.h"

int log_command_show(struct invocation *invocation);
int log_command_record(struct invocation *invocation);
int log_command_runs(struct invocation *invocation);
int log_command_har(struct invocation *invocation);
int log_command_summary(struct invocation *invocation);
int log_command_verify(struct invocation *invocation);
int log_command_suggest(struct invocation *invocation);
int log_command_replay(struct invocation *invocation);

int capture_command(struct invocation *invocation);

int alert_command_add(struct invocation *invocation);
int alert_command_list(struct invocation *invocation);
int alert_command_remove(struct invocation *invocation);

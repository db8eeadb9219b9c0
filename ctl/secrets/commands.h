/* The functions behind the table in commands.c. */
#pragma once

#include "ctl/cli/command.h"

int run_secret_set(struct invocation *invocation);
int run_secret_ls(struct invocation *invocation);
int run_secret_rm(struct invocation *invocation);
int run_scan(struct invocation *invocation);

int run_pending(struct invocation *invocation);
int run_approve(struct invocation *invocation);
int run_deny(struct invocation *invocation);

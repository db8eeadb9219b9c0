/* The commands that set clients up: ca, env and connect. */
#pragma once

#include "ctl/cli/command.h"

int run_ca_cert(struct invocation *invocation);
int run_ca_bundle(struct invocation *invocation);
int run_ca_export(struct invocation *invocation);
int run_ca_import(struct invocation *invocation);
int run_ca_rotate(struct invocation *invocation);
int run_env(struct invocation *invocation);
int run_connect(struct invocation *invocation);

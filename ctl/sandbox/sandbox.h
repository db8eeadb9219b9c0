/* The commands about sandboxes and about the daemon as a whole. */
#pragma once

#include "common/store/sandbox.h"
#include "ctl/cli/command.h"

int sandbox_command_create(struct invocation *invocation);
int sandbox_command_list(struct invocation *invocation);
int sandbox_command_remove(struct invocation *invocation);
int sandbox_command_token(struct invocation *invocation);
int sandbox_command_pause(struct invocation *invocation);
int sandbox_command_resume(struct invocation *invocation);
int sandbox_command_reload(struct invocation *invocation);
int sandbox_command_status(struct invocation *invocation);

/* A sandbox as `create` and `ls` print it with --json, but without the token itself. */
json_t *sandbox_describe(const struct state *state, const struct sandbox_spec *spec);

/* sandbox_load(), and for `default` also the proxy port that the daemon's settings give it. */
bool sandbox_load_in_full(const struct state *state, const char *name, struct sandbox_spec *spec,
                          struct diag *diag);

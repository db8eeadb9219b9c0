/* Finds profiles: the user's own in STATE/agents, which no run can write, and then the package's.
 */
#pragma once

#include "ctl/agent/profile.h"
#include "ctl/jail/paths.h"

void profile_names(const struct state *state, struct paths *names);

/* Returns the file's path, which the caller frees, or NULL. Call profile_free() either way. */
char *profile_load(struct profile *profile, const struct state *state, const char *name,
                   struct diag *diag);

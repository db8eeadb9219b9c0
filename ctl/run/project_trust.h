/* Which project files the user has trusted: STATE/trusted/, with a record for each path. A record
 * holds the project's facts, so trust ends when the file, a file that it reads or a link that it
 * names changes. */
#pragma once

#include "ctl/run/project.h"

/* Loads the project for a run. Unless it is trusted or --trust is given, shows what it grants and
 * asks. Prints errors, and returns an exit status. Call project_free() either way. */
int project_open(struct project *project, const struct invocation *invocation, const char *path);

int trust_command_add(struct invocation *invocation);
int trust_command_list(struct invocation *invocation);
int trust_command_remove(struct invocation *invocation);

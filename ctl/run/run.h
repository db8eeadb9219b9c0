/* `egressctl run`, from the flags to the exit status. */
#pragma once

#include "ctl/run/run_file.h"

int run_jailed(struct invocation *invocation);

/* The same for a command that has the flags of `run`, on top of `profile`, which may be NULL and
 * needs no trust. `project_path`, if not NULL, is the project file unless --file names one. The
 * invocation's operands are the program and its arguments. */
int run_with_profile(const struct invocation *invocation, const struct run_file *profile,
                     const char *project_path);

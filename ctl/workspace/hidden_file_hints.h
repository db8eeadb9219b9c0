/* After a command has failed: the flags that would show it the host's files that it named. The
 * kernel does not tell which paths a program tried, so they are taken from its arguments and from
 * what it printed last. */
#pragma once

#include <jansson.h>

#include "ctl/jail/filesystem.h"

/* A list of {"path", "state": "hidden" or "read-only", "flags"}. */
json_t *hints_find(const struct jail_files *files, const struct run_options *options,
                   struct slice last_output);

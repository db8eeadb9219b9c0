/* Variables that only work together, and so must be dropped together: git exits at a key without
 * its value, and the AWS SDKs at half of a key pair. */
#pragma once

#include <jansson.h>

#include "ctl/cli/command.h"

/* Extends `changes`, as from environment_changes(). What --env or --secret names stays. */
void variable_groups_drop(json_t *changes, const struct invocation *flags);

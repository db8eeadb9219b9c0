/* Which models a sandbox's tokens went to. The usage file has only the totals, so this asks the
 * log. */
#pragma once

#include <jansson.h>

#include "ctl/cli/command.h"

/* Adds up the latest records until they account for `tokens`, or too many have been read. Returns a
 * list as model_totals_list() does. */
json_t *usage_by_model(const struct invocation *invocation, uint64_t tokens);

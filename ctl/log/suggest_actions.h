/* Rules with --api for the actions that the log shows. */
#pragma once

#include "ctl/log/traffic.h"

/* Returns a list with the members that narrow each rule. With `widen`, an action that no rule can
 * admit alone gets a wider one; otherwise it clears `*whole`. */
json_t *suggest_action_scopes(const struct visit *visit, bool widen, bool *whole);

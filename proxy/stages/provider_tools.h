/* Keeps a model's provider from being a way round the policy. */
#pragma once

#include "api/models/edits.h"
#include "proxy/core/stage.h"

/* Under a rule with the request's API: plans to take out the tools that no rule names, and sets
 * `*removed` to those. False if that leaves it pointless, or if the provider would fetch a URL that
 * the sandbox may not. */
bool provider_tools_check(struct exchange *exchange, const struct api_actions *actions,
                          struct model_edits *edits, unsigned *removed, struct refusal *refusal);

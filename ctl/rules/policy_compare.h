/* Tells a change that only takes permissions away from one that may give some. */
#pragma once

#include "rules/policy.h"

/* True if `after` differs from `before` only by more blocks and asks, fewer allows, a stricter
 * default or scan, and lower limits. */
bool policy_only_tightens(const struct policy *before, const struct policy *after);

/* From 0 for `deny` upwards: how much a default lets through. */
unsigned fallback_openness(enum fallback fallback);

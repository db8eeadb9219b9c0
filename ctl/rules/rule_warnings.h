/* What someone who adds rules should be told: contradictions, which are refused, and warnings. */
#pragma once

#include <jansson.h>

#include "rules/host_pattern.h"
#include "rules/policy.h"

/* `rules` already holds the rules of the array `added`. Fails if one of those would have a host
 * both tunnelled and inspected; otherwise prints the warnings about them. */
bool advice_give(const struct ruleset *rules, const json_t *added, struct diag *diag);

/* Warns of each of the sandbox's own limits on cost or tokens that no rule gives anything to count.
 */
void advice_check_metering(const struct ruleset *rules);

/* Fails if it is certain that some host of a secret's pattern is tunnelled undecrypted. */
bool advice_check_secret(const struct ruleset *rules, const struct pattern *pattern,
                         struct diag *diag);

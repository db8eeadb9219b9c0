/* Whether rules can hold a subject at all, and what they would leave open. */
#pragma once

#include "ctl/firewall/confined_subject.h"

/* Fails for a resolved subject that could undo its confinement, or that rules would not see.
 * `state` is NULL if no state directory is used. */
bool preflight_subject(const struct subject *subject, const struct state *state, struct diag *diag);

/* Prints a warning for each way out that exists here and that no rule can close. */
void preflight_warn(const struct subject *subject, const struct state *state);

/* Tells, before an agent starts, that a limit on cost will refuse its default model. */
#pragma once

#include "ctl/agent/profile.h"

/* It only warns, since the agent's own settings may name another model. `policy` is the run's. */
void default_model_check(const struct invocation *invocation, const struct profile_setup *setup,
                         const json_t *policy);

/* `egressctl log summary --packages`: what was downloaded from registries, refused and withheld. */
#pragma once

#include "ctl/log/filter.h"

/* Prints at most `limit` rows, in the form that the invocation's flags ask for. */
bool summary_packages_print(const struct invocation *invocation, const struct filter *filter,
                            uint64_t limit, struct diag *diag);

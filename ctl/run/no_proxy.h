/* Keeps the command's requests to its own servers away from the proxy, to which loopback is the
 * host's. A name that is listed needlessly does no harm: its traffic is captured instead. */
#pragma once

#include <jansson.h>

#include "ctl/run/options.h"

/* Adds every name and address that means the jail itself to the proxy variables among
 * `variables`. */
void no_proxy_extend(json_t *variables, const struct run_options *options);

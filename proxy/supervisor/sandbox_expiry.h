/* The end of sandboxes that were made with --for. */
#pragma once

#include "proxy/supervisor/sandbox_registry.h"

/* Stops the traffic of each whose time is up, and removes it as `sandbox rm` would. One that cannot
 * be removed yet stays paused, until a later call. */
void sandbox_expiry_check(struct registry *registry, struct completion *completion);

/* What the daemon says of itself. Each returns a new object. */
#pragma once

#include "proxy/supervisor/supervisor.h"

/* The reply to "status", but for the census, which the proxy process takes. */
json_t *describe_status(const struct supervisor *supervisor);

/* The reply to "machine". */
json_t *describe_machine(const struct supervisor *supervisor);

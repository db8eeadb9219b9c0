/* What the daemon says of itself. Each returns a new object. */
#pragma once

#include "proxy/supervisor/supervisor.h"

/* The reply to "status", but for the census, which the proxy process takes. */
json_t *describe_status(const struct supervisor *supervisor);

/* The reply to "machine". */
json_t *describe_machine(const struct supervisor *supervisor);

/* Adds that "census" and the "shares" to the completion's result, if the proxy process runs. */
void status_take_census(struct supervisor *supervisor, struct completion *completion);
/* Takes one every few seconds from now on, for the metrics, until supervisor->census is stopped. */
void status_keep_census(struct supervisor *supervisor);

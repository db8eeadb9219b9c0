/* Names the cure for allowed traffic that cannot work while the proxy stands in its way. */
#pragma once

#include "proxy/core/flow.h"

/* If the flow has just failed because the origin's TLS is not for us, adds that to its refusal. */
void advice_for_tls_failure(struct flow *flow, const struct stream *origin);

/* False unless the request lost an Upgrade that it may need. `advice` then has no reason. */
bool advice_for_dropped_upgrade(const struct flow *flow, struct refusal *advice);

/* The legs of a flow that carries raw bytes: a tunnel, or a WebSocket after its handshake. Each
 * side may close by itself. Where neither has TLS, the bytes are spliced and never enter the
 * process. */
#pragma once

#include "proxy/core/flow.h"

/* Joins the flow's client to `origin`, which it takes over. The client closes with the flow. */
void relay_start(struct flow *flow, struct stream *origin);

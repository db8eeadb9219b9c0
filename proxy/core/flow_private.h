/* What flow.c, which has a flow's life, and flow_lanes.c, which moves its bytes, share. */
#pragma once

#include "proxy/core/flow.h"

/* Closes the flow for the reason already in flow->refusal, if any. Returns false. */
bool flow_close(struct flow *flow);

/* Moves what can be moved in both lanes, and closes the flow once both have ended. */
void flow_pump(struct flow *flow);

/* Has the flow look at its lanes and its deadlines again within `delay_ms`. */
void flow_wake_within(struct flow *flow, int64_t delay_ms);

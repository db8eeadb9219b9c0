/* What flow.c, which has a flow's life, flow_forwarding.c, which moves its bytes, and the chain
 * share.
 */
#pragma once

#include "proxy/core/flow.h"

/* Closes the flow for the reason already in flow->refusal, if any. Returns false. */
bool flow_close(struct flow *flow);

/* Moves what can be moved in both lanes, and closes the flow once both have ended. */
void flow_pump(struct flow *flow);
void flow_pump_later(struct flow *flow);

/* Takes bytes that have passed their stages. */
void flow_accept(struct flow *flow, enum direction direction, struct slice bytes);
bool flow_lane_has_room(const struct flow *flow, enum direction direction);

/* Has the flow look at its lanes and its deadlines again within `delay_ms`. */
void flow_wake_within(struct flow *flow, int64_t delay_ms);

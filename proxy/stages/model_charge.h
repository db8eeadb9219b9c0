/* One request to a model and its reply, as the limits see it: priced, held for, and then charged.
 */
#pragma once

#include "api/models/edits.h"
#include "api/models/reply.h"
#include "log/record.h"
#include "proxy/core/flow.h"
#include "proxy/sandbox/spending.h"

/* A zeroed one has not begun. */
struct model_turn {
    bool is_open; /* it has begun, and has not been charged */
    char *model;
    struct model_edits edits;
    struct model_reply reply;
    struct model_usage usage; /* once it has been charged */

    /* Its own. */
    const struct model_request *request; /* until it has begun */
    struct price price;
    bool is_priced, is_priority;
    struct token_counts worst;
    struct hold hold;
};

/* The set of the provider's tools that the edits leave in a request. */
unsigned model_turn_tools(const struct model_turn *turn, const struct model_request *request);

/* Under a limit, holds its worst case, and may plan an edit that lowers its output. */
enum hold_result model_turn_begin(struct model_turn *turn, struct flow *flow,
                                  const struct api_actions *actions, struct refusal *refusal);

enum turn_end {
    TURN_UNBILLED, /* it never left, or was refused by the provider */
    TURN_WHOLE,    /* its reply came to an end */
    TURN_CUT,
};

/* Charges it, unless it is not open. */
void model_turn_end(struct model_turn *turn, const struct flow *flow, enum turn_end how);
/* Leaves it zeroed. It must not be open. */
void model_turn_free(struct model_turn *turn);

static inline bool flow_has_model_limit(const struct flow *flow)
{
    return meter_limits(&flow->meter, LIMIT_TOKENS) || meter_limits(&flow->meter, LIMIT_COST);
}

/* The stages of one exchange, as the exchange and its flow see them. The chain owns decoding,
 * lengths and WebSocket framing; the flow keeps back-pressure and byte budgets. */
#pragma once

#include "proxy/core/exchange.h"

/* Most exchanges have no stage, and this is all that they pay. */
static inline bool chain_may_be_needed(const struct exchange *exchange)
{
    return exchange->flow.client->sandbox->stages || exchange->flow.verdict.action == ACTION_ASK;
}

/* False if no stage is needed. Otherwise it sets flow->chain, and calls exchange_advance() when the
 * request's head has passed every stage. */
bool chain_start(struct exchange *exchange);
void chain_free(struct chain *chain);

/* Calls exchange_pass_response() once `response`, or a copy of it, has passed every stage. */
void chain_respond(struct chain *chain, struct http_head *response);
/* From here on the bytes are WebSocket frames. */
void chain_upgrade(struct chain *chain);

/* Takes bytes from a leg. What comes out goes to flow_accept(). */
void chain_data(struct chain *chain, enum direction direction, struct slice bytes);
/* Moves what can be moved. */
void chain_pump(struct chain *chain, enum direction direction);
bool chain_has_room(const struct chain *chain, enum direction direction);
/* The last byte has come out. */
bool chain_is_done(const struct chain *chain, enum direction direction);
bool chain_is_waiting(const struct chain *chain);

/* After a change of policy. The exchange need not have a chain yet. */
void chain_review(struct exchange *exchange);
void chain_log(struct chain *chain, struct record *record);

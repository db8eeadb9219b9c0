/* What the files of the exchange and of the chain share. */
#pragma once

#include "proxy/core/exchange.h"

/* Takes over `request`. */
struct exchange *exchange_new(struct client *client, struct leg *front, struct http_head *request);
/* What its phase was waiting for has happened. */
void exchange_advance(struct exchange *exchange);

/* A stage needs the body, for which the client may be waiting to be asked. */
void exchange_invite_body(struct exchange *exchange);
/* Takes a request that has not been sent back to PHASE_IN_STAGES, and gives up its body so far. */
void exchange_recall(struct exchange *exchange, struct buffer *body);
/* Gives the client a head that has passed the stages. */
void exchange_pass_response(struct exchange *exchange, struct http_head *response);

void exchange_log_end(const struct exchange *exchange);

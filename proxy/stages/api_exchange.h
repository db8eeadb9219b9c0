/* An exchange in the terms of api/, for the stages that read APIs. */
#pragma once

#include "proxy/core/stage.h"

/* Borrows from the exchange. The caller sets the body. */
struct api_request api_request_of(struct exchange *exchange);

bool api_overrides_method(const struct exchange *exchange);

/* The verdict on the exchange, were these its actions. A denial fills in `refusal`. */
struct verdict api_judge(struct exchange *exchange, const struct api_actions *actions,
                         struct refusal *refusal);

/* Visits each allow or ask rule in force that has their API, and fits the first of the actions. */
void api_visit_rules(struct exchange *exchange, const struct api_actions *actions,
                     void (*visit)(const struct rule *rule, const char *sandbox, void *context),
                     void *context);

/* Adds the actions to a record. `storage` keeps their text. */
void api_add_to_record(const struct api_actions *actions, struct record *record,
                       struct buffer *storage);

/* Refuses a request, or drops a WebSocket message and tells the client, in the API's own form if it
 * has one. */
enum stage_result api_refuse(struct stage *stage, const struct api_request *request,
                             const struct api_actions *actions, const struct refusal *why);

bool api_is_event_stream(const struct http_head *response);

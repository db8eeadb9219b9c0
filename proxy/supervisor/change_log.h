/* The `change` records. A request to reload is logged once it is known what it did to a policy, so
 * it travels with its completion. */
#pragma once

#include "proxy/supervisor/control_clients.h"
#include "proxy/supervisor/log/logger.h"

/* Completes the record with its event and with who the client is, and writes it. */
void change_log_write(const struct control_client *client, struct record record);

/* Gives the completion the client's request, with its "sandbox", "summary" and "note". If it has
 * "edits_policy", whatever is new in a policy is that client's doing. */
void change_log_begin(const struct control_client *client, const json_t *request,
                      struct completion *completion);
/* Logs how a policy that has compiled differs from the last. `completion` may be NULL. */
void change_log_policy(struct logger *logger, const struct state *state, const char *sandbox,
                       struct slice policy, struct completion *completion);
/* Logs the completion's request, unless that is done or it has none. */
void change_log_end(struct logger *logger, struct completion *completion);

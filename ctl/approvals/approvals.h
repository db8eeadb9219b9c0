/* The requests that wait for a person, as the commands and the web page reach them. */
#pragma once

#include <jansson.h>

#include "common/store/state.h"

#define GRANT_FOR_EVER INT64_MAX

/* What `pending --json` prints: those of `sandbox` and of what is made from it, or of all if that
 * is NULL. On failure errno is as for daemon_ask(). */
json_t *approvals_list(const struct state *state, const char *sandbox, struct diag *diag);
/* The entry with this id, or NULL. */
json_t *approvals_find(const json_t *list, const char *id);

/* Admits the request. Unless `grant_ms` is 0, others like it are admitted for that long too. */
bool approvals_approve(const struct state *state, const char *id, int64_t grant_ms,
                       struct diag *diag);
bool approvals_deny(const struct state *state, const char *id, struct diag *diag);

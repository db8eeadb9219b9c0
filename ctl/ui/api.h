/* What the web page can ask and do. Each handler writes JSON, or fails with a diagnostic. */
#pragma once

#include <event2/http.h>
#include <jansson.h>

#include "common/store/state.h"

struct api {
    const struct state *state;
};

struct api_call {
    const struct evkeyvalq *query;
    json_t *body; /* NULL if there is none, or it is not JSON */
    struct buffer answer;
    struct diag diag;
};

typedef bool api_handler(struct api *api, struct api_call *call);

/* The value of a query parameter; NULL if it is missing or empty. */
static inline const char *api_parameter(const struct api_call *call, const char *name)
{
    const char *value = evhttp_find_header(call->query, name);

    return value && *value ? value : NULL;
}

/* api_log.c. Both take `sandbox` and `since`, a duration. */
api_handler api_overview; /* the sandboxes, traffic over time, and hosts */
api_handler api_log;      /* the newest records; also takes `search` and `blocked` */

/* api_control.c */
api_handler api_budgets;  /* what `usage --json` prints for `sandbox` */
api_handler api_pending;  /* what `pending --json` prints */
api_handler api_rule;     /* {"sandbox": NAME, "words": ["allow-host", ...]} */
api_handler api_decision; /* {"id": ID, "decision": "approve" | "always" | "deny"} */

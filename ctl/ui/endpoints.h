/* What the web page can ask and do. Each handler writes JSON, or fails with a diagnostic. */
#pragma once

#include <event2/http.h>
#include <jansson.h>

#include "common/store/state.h"

struct ui {
    const struct state *state;
};

struct ui_call {
    const struct evkeyvalq *query;
    json_t *body; /* NULL if there is none, or it is not JSON */
    struct buffer answer;
    struct diag diag;
};

typedef bool ui_handler(struct ui *ui, struct ui_call *call);

/* The value of a query parameter; NULL if it is missing or empty. */
static inline const char *ui_parameter(const struct ui_call *call, const char *name)
{
    const char *value = evhttp_find_header(call->query, name);

    return value && *value ? value : NULL;
}

/* log_endpoints.c. Both take `sandbox` and `since`, a duration. */
ui_handler ui_overview; /* the sandboxes, traffic over time, and hosts */
ui_handler ui_log;      /* the newest records; also takes `search` and `blocked` */

/* control_endpoints.c */
ui_handler ui_budgets;  /* what `usage --json` prints for `sandbox` */
ui_handler ui_pending;  /* what `pending --json` prints */
ui_handler ui_rule;     /* {"sandbox": NAME, "words": ["allow-host", ...]} */
ui_handler ui_decision; /* {"id": ID, "decision": "approve" | "always" | "deny"} */

/* What the web page can ask and do. Each handler writes JSON, or fails with a diagnostic. */
#pragma once

#include <event2/http.h>
#include <jansson.h>

#include "common/store/state.h"

enum { UI_VIEWS_MAX = 12 };

struct ui {
    const struct state *state;
    struct view *views[UI_VIEWS_MAX]; /* see ctl/ui/view.h */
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

/* Answers with `json`, whose reference it takes. False if that is NULL. */
bool ui_answer(struct ui_call *call, json_t *json);

/* These four may answer {"partial": true}, and are then asked again. The first two take the
 * parameters of ctl/ui/selection.h. */
ui_handler ui_overview; /* traffic over time, destinations and models; takes `sort` */
ui_handler ui_log;      /* the newest records; takes `search`, `blocked`, `before` and `zone` */
ui_handler ui_runs;     /* the newest runs; takes `sandbox` and `search`, or one run's `seq` */
ui_handler ui_limits;   /* budgets and temporary rules; takes `sandbox` */

ui_handler ui_record; /* what `log show --json` prints for `seq` */

/* control_endpoints.c */
ui_handler ui_status;   /* the daemon, the sandboxes, and what `pending --json` prints */
ui_handler ui_rule;     /* {"sandbox": NAME, "words": ["allow-host", ...]} */
ui_handler ui_decision; /* {"id": ID, "decision": "approve" | "always" | "deny"} */

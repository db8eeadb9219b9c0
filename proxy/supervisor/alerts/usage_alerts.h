/* Alerts on volume and budgets. They read the usage files and not the log, so that they notice a
 * long transfer while it is still going on. */
#pragma once

#include <sys/stat.h>

#include "common/store/usage_file.h"
#include "common/table.h"
#include "proxy/supervisor/alerts/outbox.h"
#include "rules/limit.h"

/* What one alert remembers of one sandbox. It starts zeroed, but for the first two. */
struct usage_alert {
    const char *sandbox;
    const char *policy_file; /* NULL for the policy in the sandbox's folder */

    struct usage base; /* the usage when the present window began */
    int64_t window_ms; /* when that was, on the steady clock; 0 until there is traffic */
    bool window_raised;

    struct stat policy;       /* of the file from which `limits` came */
    struct limit_set *limits; /* or NULL */
    struct table levels;      /* the percentage last announced for each limit */
    char *refusal;            /* of a flow that a budget has stopped since the last look */
    bool refusal_raised;
};

void usage_alert_clear(struct usage_alert *usage_alert);

/* With `outbox` NULL, it only notes the usage from which to count. */
void usage_alert_check_volume(struct usage_alert *usage_alert, const struct state *state,
                              const struct alert *alert, int64_t now_ms, struct outbox *outbox);
void usage_alert_check_budgets(struct usage_alert *usage_alert, const struct state *state,
                               struct outbox *outbox);

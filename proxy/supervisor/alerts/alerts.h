/* Watches the records and the usage files for what the user's alerts ask about. */
#pragma once

#include "proxy/supervisor/alerts/outbox.h"
#include "proxy/supervisor/log/ancestor_cache.h"

/* `write` is given the records for the log. It starts without any alert. */
struct alerts *alerts_new(struct loop *loop, struct ancestor_cache *ancestor_cache,
                          const struct settings *settings, alert_writer *write, void *context);
/* Sends what is waiting first, for which it turns the loop for up to two seconds. */
void alerts_close(struct alerts *alerts);

/* Reads the file. Alerts that are unchanged keep their counts; on failure, all stay. */
bool alerts_load(struct alerts *alerts, struct diag *diag);

/* Where the limits of `default` are, if not in its folder. The path is borrowed. */
void alerts_use_policy_file(struct alerts *alerts, const char *path);

void alerts_observe(struct alerts *alerts, const struct record *record);

/* Looks at volumes and budgets now, as is otherwise done every second. */
void alerts_check_usage(struct alerts *alerts);

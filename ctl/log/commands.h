/* The commands that review the log, a file each. */
#pragma once

#include "ctl/cli/command.h"

int review_show(struct invocation *invocation);
int review_summary(struct invocation *invocation);
int review_verify(struct invocation *invocation);
int review_suggest(struct invocation *invocation);
int review_replay(struct invocation *invocation);

int review_add_alert(struct invocation *invocation);
int review_list_alerts(struct invocation *invocation);
int review_remove_alerts(struct invocation *invocation);

/* A sandbox's policy, compiled from the text of policy.json. It never changes, so threads may
 * share it. */
#pragma once

#include "common/diag.h"
#include "common/host.h"

struct policy;

/* Empty text is not a policy; use policy_empty() where there is no file. */
struct policy *policy_compile(struct slice text, struct diag *diag);
/* Denies everything. */
struct policy *policy_empty(void);
void policy_free(struct policy *policy);

/* True if a denied CONNECT is refused outright, even on ports 80 and 443. */
bool policy_denies_at_connect(const struct policy *policy);

enum scan_mode { SCAN_OFF, SCAN_LOG, SCAN_BLOCK };
enum scan_mode policy_scan_mode(const struct policy *policy);

/* When the first rule that is in force at `now_ms` expires; 0 if none does. */
int64_t policy_next_expiry(const struct policy *policy, int64_t now_ms);

/* The limits that the policy sets; see rules/limit.h. */
const struct limit_set *policy_limits(const struct policy *policy);

/* The policies that bind a sandbox: its own, then those of the sandboxes that it extends. */
struct ruleset {
    const char *sandbox;
    const struct policy *policy;
    const struct ruleset *parent;
};

/* The "capture" of a policy: {"hosts": [PATTERN...], "body_bytes": SIZE}. Both may be left out. */
#pragma once

#include "rules/host_pattern.h"
#include "rules/policy.h"

enum { CAPTURE_HOSTS_MAX = 64, CAPTURE_BODY_DEFAULT = 256 << 10, CAPTURE_BODY_MAX = 8 << 20 };

struct capture_setting {
    struct pattern *hosts[CAPTURE_HOSTS_MAX];
    size_t host_count; /* 0 for every host */
    size_t body_bytes;
};

/* `false` gives NULL, and `true` the defaults. Free `*setting` whatever the result. */
bool capture_setting_read(const json_t *json, struct capture_setting **setting, struct diag *diag);
/* Harmless on NULL. */
void capture_setting_free(struct capture_setting *setting);

/* True if any policy of the chain captures anything. */
bool ruleset_captures(const struct ruleset *rules);
/* True if one captures requests to this destination. `*body_bytes` is the most that any wants. */
bool ruleset_captures_host(const struct ruleset *rules, const struct host *host, uint16_t port,
                           size_t *body_bytes);

/* One pattern for hosts or addresses, with its ports. Matching is safe from any thread. */
#pragma once

#include "common/host.h"

struct pattern;

/* The ports that a pattern without a suffix covers. A CIDR range always covers every port. */
enum pattern_ports { PATTERN_WEB_PORTS, PATTERN_ALL_PORTS };

struct pattern *pattern_parse(struct slice text, enum pattern_ports ports, struct diag *diag);
void pattern_free(struct pattern *pattern);

/* The canonical spelling. */
const char *pattern_text(const struct pattern *pattern);

/* MATCH_UNKNOWN: a regular expression hit its limit, and the caller must fail closed. */
enum match { MATCH_NO, MATCH_YES, MATCH_UNKNOWN };
enum match pattern_match(const struct pattern *pattern, const struct host *host, uint16_t port);

/* True for `*`, with any ports. */
bool pattern_is_everything(const struct pattern *pattern);

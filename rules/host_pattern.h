/* One pattern for hosts or addresses, with its ports. Matching is safe from any thread. */
#pragma once

#include "common/net/host.h"

enum { PATTERN_MAX = 1024 };

enum pattern_kind {
    PATTERN_EVERYTHING,
    PATTERN_REGEX,
    PATTERN_WILDCARD,
    PATTERN_NAME,
    PATTERN_ADDRESS,
    PATTERN_RANGE,
};

/* From `low` to `high`; or, if `only_ends`, those two and none between. */
struct port_set {
    uint16_t low, high;
    bool only_ends;
};

struct pattern {
    enum pattern_kind kind;
    struct port_set ports;
    struct cidr range;   /* for an address or a range */
    struct slice host;   /* the part of `text` that is neither brackets nor ports */
    struct slice suffix; /* ":8443", or empty */
    struct regex *regex;
    char text[];
};

/* The ports that a pattern without a suffix covers. A CIDR range always covers every port. */
enum pattern_ports { PATTERN_WEB_PORTS, PATTERN_ALL_PORTS };

struct pattern *pattern_parse(struct slice text, enum pattern_ports ports, struct diag *diag);
/* Harmless on NULL. */
void pattern_free(struct pattern *pattern);

/* The canonical spelling. */
const char *pattern_text(const struct pattern *pattern);

/* MATCH_UNKNOWN: a regular expression hit its limit, and the caller must fail closed. */
enum match { MATCH_NO, MATCH_YES, MATCH_UNKNOWN };
enum match pattern_match(const struct pattern *pattern, const struct host *host, uint16_t port);
/* The same, whatever the port. */
enum match pattern_match_host(const struct pattern *pattern, const struct host *host);

/* True for `*`, with any ports. */
bool pattern_is_everything(const struct pattern *pattern);

static inline bool pattern_is_numeric(const struct pattern *pattern)
{
    return pattern->kind == PATTERN_ADDRESS || pattern->kind == PATTERN_RANGE;
}

/* Of two patterns that match one host, the more specific has the higher rank. Never 0. */
unsigned pattern_rank(const struct pattern *pattern);

/* These two are true only where it is certain, so seldom for a regular expression: `outer` matches
 * every host of `inner`, whatever the ports; some host and port match both. */
bool pattern_contains_hosts(const struct pattern *outer, const struct pattern *inner);
bool pattern_overlaps(const struct pattern *a, const struct pattern *b);

static inline bool port_set_has(const struct port_set *set, uint16_t port)
{
    if (set->only_ends)
        return port == set->low || port == set->high;
    return port >= set->low && port <= set->high;
}

bool port_set_contains(const struct port_set *outer, const struct port_set *inner);
/* A port that is in both, or 0. */
uint16_t port_set_shared(const struct port_set *a, const struct port_set *b);

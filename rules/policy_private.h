/* What policy.c and policy_read.c share. */
#pragma once

#include "common/table.h"
#include "rules/scan_exceptions.h"

enum deny_at { DENY_AT_INHERIT, DENY_AT_REQUEST, DENY_AT_CONNECT };

/* The lengths of the ranges of one family, so that a lookup tries only those. */
struct prefixes {
    uint8_t lengths[129];
    uint8_t count;
};

struct policy {
    enum fallback fallback;
    enum deny_at deny_at;
    enum scan_mode scan;
    struct scan_exceptions scan_exceptions;
    struct capture_setting *capture;
    struct limit_set *limits;
    struct rule *rules;
    size_t rule_count;

    /* Each of these leads to a list of rules. A wildcard's key starts with its dot. */
    struct table names, wildcards, ranges;
    const struct rule *regexes, *everything;
    struct prefixes ipv4, ipv6;
    struct table path_indexes; /* of the long lists, by the address of their first rule */

    bool has_apis;
    struct table openings;
    int64_t *expiries; /* rising; also the times at which shadowed rules return */
    size_t expiry_count;
};

/* Fills in all that follows `rule_count`. */
void policy_index(struct policy *policy);

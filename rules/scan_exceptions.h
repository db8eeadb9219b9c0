/* The "scan_except" of a policy: ["PATTERN=HOST"...], the patterns of the leak scan that may be
 * sent to certain hosts. */
#pragma once

#include "common/buffer.h"
#include "rules/host_pattern.h"
#include "rules/policy.h"

enum { SCAN_EXCEPTIONS_MAX = 64 };

struct scan_exceptions {
    struct scan_exception {
        char *name;
        struct pattern *host;
    } * at;
    size_t count;
};

/* Free `exceptions` whatever the result. */
bool scan_exceptions_read(const json_t *list, struct scan_exceptions *exceptions,
                          struct diag *diag);
void scan_exceptions_free(struct scan_exceptions *exceptions);

/* Adds "PATTERN=HOST" to a policy's JSON, unless it is there. */
bool scan_exceptions_add(json_t *policy, const char *text, struct diag *diag);

bool scan_exceptions_are_among(const struct scan_exceptions *some,
                               const struct scan_exceptions *all);

/* Appends the names that are excepted towards a destination, one a line. A child's
 * exceptions do not loosen an ancestor's `block`. */
void ruleset_list_scan_exceptions(const struct ruleset *rules, const struct host *host,
                                  uint16_t port, struct buffer *out);

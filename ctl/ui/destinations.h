/* Adds records up as `log summary` does, but apart for each host, port and sandbox, so that a rule
 * made from a row fits its traffic. */
#pragma once

#include "ctl/log/summary.h"

/* A zeroed one is empty. */
struct destinations {
    bool by_program; /* apart for each program and folder too */
    struct table rows;
    struct attempt_count pairing;
    struct buffer key;
};

/* Records must come in the log's order. */
void destinations_add(struct destinations *destinations, const struct log_entry *entry);
void destinations_free(struct destinations *destinations);

/* Appends the members "destinations", which has the first rows in the order that `sort` names, and
 * "destination_count", "total" and "rest". False if there is no such order. */
bool destinations_write(const struct destinations *destinations, const char *sort,
                        struct buffer *out, struct diag *diag);

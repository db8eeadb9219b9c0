/* What the log says went where: each destination, with its distinct requests. It is the evidence
 * from which a policy is suggested, and against which one can be tried. */
#pragma once

#include "common/table.h"
#include "log/line_parser.h"
#include "rules/judge.h"

enum {
    TRAFFIC_DESTINATIONS_MAX = 10000,
    TRAFFIC_PATHS_MAX = 10000, /* for each destination, let through and refused apart */
    TRAFFIC_ALL_PATHS_MAX = 50000,
    TRAFFIC_METHODS_MAX = 32,
    TRAFFIC_ACTIONS_MAX = 256, /* for each destination */
};

/* Requests by method: {"GET": {"/path": true, ...}}. The path "" stands for those not kept. */
struct requests {
    json_t *by_method;
    size_t path_count;
};

struct seen_action {
    struct api_actions actions; /* just one */
    char *method, *path;        /* of a request that had it */
    bool refused;
};

struct visit {
    char name[AUTHORITY_TEXT_SIZE]; /* host and port */
    struct destination destination;
    struct address address; /* the first that was dialled */
    enum mode tunnel;       /* MODE_BYPASS, MODE_TCP or MODE_NONE */
    bool connected;         /* a connection was let through */
    bool held;              /* a request had to wait for approval */
    bool rejected_ca;
    struct requests passed, refused;
    struct requests upgraded;    /* those that passed as WebSockets, which are not in `passed` */
    struct seen_action *actions; /* of those that were read as an API, which are in none of these */
    size_t action_count;
    enum reason refusal; /* the last by policy, or REASON_NONE */
    struct fix fix;
    char *fix_command; /* or NULL; all that a record of 0.1.0 has */
};

/* A zeroed one is empty. */
struct traffic {
    struct table by_name;
    struct visit **visits; /* by name, after traffic_sort() */
    size_t count, path_count;
    bool incomplete;
};

void traffic_add(struct traffic *traffic, const struct log_entry *entry);
void traffic_sort(struct traffic *traffic);
void traffic_free(struct traffic *traffic);

bool visit_has_actions(const struct visit *visit, bool refused);
/* True if more than a connection to a host that then refused or held everything was let through. */
bool visit_passed(const struct visit *visit);
/* True if the policy lets through all that passed; or, for the second, some of what was refused. */
bool visit_is_admitted(const struct visit *visit, const struct policy *policy);
bool visit_refusal_is_lifted(const struct visit *visit, const struct policy *policy);

/* True if only a rule with --private, or an address rule, reaches the address. */
bool traffic_is_private(const struct destination *destination, const struct address *address);

/* What a `request` record tells of its request. */
struct request_facts traffic_request_facts(const struct record *record);

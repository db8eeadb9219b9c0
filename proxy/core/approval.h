/* Holds a request until a person decides. All of it is called on the request's worker. */
#pragma once

#include <jansson.h>

#include "log/record.h"
#include "proxy/core/worker.h"
#include "proxy/wire/http.h"

/* Embedded, zeroed, in the request that waits. */
struct approval {
    /* `refusal` is NULL if it was approved. Called once, from the loop, unless withdrawn. */
    void (*decided)(struct approval *approval, const struct refusal *refusal);

    struct pending *pending; /* the queue's own */
};

/* Queues the request and logs that, within the approval timeout. `about` is a record with the
 * sandbox, connection, destination, rule, method and path filled in. Refuses if the queue is full.
 */
bool approval_ask(struct approval *approval, struct worker *worker, const struct record *about,
                  bool tls, const struct http_head *request, struct refusal *refusal);

/* The start of the body, as far as it has come. Called whenever there is more of it. */
void approval_preview(struct approval *approval, struct slice body);

/* The client left, or a rule now decides. Harmless if it is not waiting. */
void approval_withdraw(struct approval *approval);

/* The queue is one for the whole process. Any thread may list it. */

enum {
    APPROVALS_MAX = 1024,
    APPROVALS_MAX_PER_SANDBOX = 64,
    APPROVAL_PREVIEW_BYTES = 2048,
    APPROVAL_URL_BYTES = 8192,
};

/* What `egressctl pending --json` prints, oldest first. */
json_t *approval_list(void);

struct decision {
    const char *id, *user;
    bool approve;
    bool found; /* set if the request was still waiting */
};

/* Carries out `argument`, a struct decision, if that request waits on this worker. For
 * workers_call(). */
void approval_decide(struct worker *worker, void *argument);

/* The requests that wait for a person, and what is shown of them. */
#pragma once

#include <jansson.h>

#include "proxy/core/exchange.h"

/* Embedded, zeroed, in the request that waits. */
struct approval {
    /* `refusal` is NULL if it was approved. Called once, from the loop, unless withdrawn. */
    void (*decided)(struct approval *approval, const struct refusal *refusal);

    struct pending *pending; /* the queue's own */
};

/* These three are called on the request's worker. */

/* Queues the request and logs that, within the approval timeout. `actions` may be NULL.
 * Refuses if the queue is full. */
bool approval_ask(struct approval *approval, struct exchange *exchange,
                  const struct api_actions *actions, struct refusal *refusal);

/* Takes the start of the body, as far as it has come. True if more of it would be shown. */
bool approval_preview(struct approval *approval, struct slice body);

/* The client left, or a rule now decides. Harmless if it is not waiting. */
void approval_withdraw(struct approval *approval);

/* The queue is one for the whole process. Any thread may list it. */

enum {
    APPROVALS_MAX = 1024,
    APPROVALS_MAX_PER_SANDBOX = 64,
    APPROVAL_PREVIEW_BYTES = 2048,
    APPROVAL_URL_BYTES = 8192,
    APPROVAL_ACTIONS_BYTES = 8192,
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

/* The control requests that only the proxy process can answer. The supervisor relays every "op"
 * that it does not know itself, with the caller's name added as "user". */
#pragma once

#include <jansson.h>

#include "proxy/worker/threads.h"

struct query_context {
    struct workers *workers;
    const struct snapshot *snapshot; /* the one that the workers have */
};

/* Returns the reply, which is an error if no such request exists. */
json_t *control_queries_answer(const struct query_context *context, const json_t *request);

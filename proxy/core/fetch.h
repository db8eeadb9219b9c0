/* A request that a stage makes for itself. It is an ordinary exchange whose front is in memory, so
 * it is judged, staged, charged and logged as the sandbox's own. */
#pragma once

#include "content/decoder.h"
#include "proxy/core/stage.h"

/* Embedded, zeroed, in the stage that asks. */
struct fetch {
    bool done;
    struct refusal failure; /* its reason is REASON_NONE if a whole response came */
    struct http_head response;
    struct buffer body; /* decoded, and charged to the memory share until fetch_free() */

    /* The fetch's own. */
    struct leg leg;
    struct stage *stage;
    struct exchange *exchange;
    struct decoder *decoder;
    enum direction waiting;
    size_t limit, memory;
};

/* Sends `request`, which it takes over and which has no body. When `done` is set, the stage is
 * resumed in the direction of the operation that called this. Returns STAGE_WAIT. The stages of a
 * fetch may not fetch: see exchange->is_fetch. */
enum stage_result stage_fetch(struct stage *stage, struct fetch *fetch,
                              const struct destination *destination, bool tls,
                              struct http_head *request, size_t limit);

/* Cancels it if it is under way, and leaves it zeroed. The stage's `close` must call this. */
void fetch_free(struct fetch *fetch);

/* Work that ends when several answers have come, such as a reload. Each part holds the completion,
 * and the last to let go ends it. */
#pragma once

#include <jansson.h>

#include "common/diag.h"

struct completion {
    size_t faults;
    struct diag fault; /* the first, and how many more there were */
    bool interrupted;  /* by the end of the proxy process, so it may succeed if it is repeated */
    json_t *result;    /* an object */
    int fd;            /* borrowed, to be sent with the result; or -1 */
    json_t *change;    /* the request that asked for it, or NULL; see change_log.h */

    /* The completion's own. */
    unsigned holds;
    void (*done)(void *owner, struct completion *completion);
    void *owner;
};

/* The caller holds it. It is freed after `done`. */
struct completion *completion_new(void (*done)(void *owner, struct completion *completion),
                                  void *owner);
struct completion *completion_hold(struct completion *completion);
void completion_release(struct completion *completion);

void completion_fail(struct completion *completion, const char *fault);
/* Gives the fault that was just added a code. */
void completion_set_code(struct completion *completion, enum error_code code);
/* Adds the "error" and the "code" of a reply. */
void completion_fail_by_reply(struct completion *completion, const json_t *reply);

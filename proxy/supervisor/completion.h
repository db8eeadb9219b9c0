/* Work that ends when several answers have come, such as a reload. Each part holds the job, and the
 * last to let go ends it. */
#pragma once

#include <jansson.h>

#include "common/diag.h"

struct job {
    size_t faults;
    struct diag fault; /* the first, and how many more there were */
    bool interrupted;  /* by the end of the proxy process, so it may succeed if it is repeated */
    json_t *result;    /* an object */

    /* The job's own. */
    unsigned holds;
    void (*done)(void *owner, struct job *job);
    void *owner;
};

/* The caller holds it. It is freed after `done`. */
struct job *job_new(void (*done)(void *owner, struct job *job), void *owner);
struct job *job_hold(struct job *job);
void job_release(struct job *job);

void job_fail(struct job *job, const char *fault);

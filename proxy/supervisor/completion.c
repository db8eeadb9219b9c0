#include "proxy/supervisor/completion.h"

#include <stdlib.h>

struct job *job_new(void (*done)(void *owner, struct job *job), void *owner)
{
    struct job *job = xmalloc(sizeof(*job));

    *job = (struct job){.result = must(json_object()), .holds = 1, .done = done, .owner = owner};
    return job;
}

struct job *job_hold(struct job *job)
{
    job->holds++;
    return job;
}

void job_release(struct job *job)
{
    if (--job->holds)
        return;
    if (job->faults > 1 && !job->interrupted) {
        struct diag first = job->fault;

        diag_set(&job->fault, "%s (and %zu more; see egressctl status)", first.text,
                 job->faults - 1);
    }
    job->done(job->owner, job);
    json_decref(job->result);
    free(job);
}

void job_fail(struct job *job, const char *fault)
{
    if (job->faults++ == 0)
        diag_set(&job->fault, "%s", fault);
}

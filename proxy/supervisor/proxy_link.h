/* The supervisor's requests to the proxy process, which proxy/worker/main_thread.h lists. They are sent
 * without waiting and answered in order. The link is opened before its process starts, so requests
 * can be made at any time. */
#pragma once

#include "proxy/supervisor/message_channel.h"
#include "proxy/supervisor/completion.h"

struct link {
    struct channel *channel; /* NULL while it is closed */
    int far_end;             /* for the process to come; else -1 */
    TAILQ_HEAD(, question_asked) asked;
    void (*broken)(struct link *link); /* the process hung up, or spoke out of turn */
};

struct errand {
    json_t *json; /* the link drops this reference */
    struct slice bytes;
    const int *fds;
    size_t fd_count;
    /* Called once; `reply` is NULL if the process ended first. Without it, an error in the reply
     * fails the job, and any other reply joins the job's result. */
    void (*answered)(void *context, const json_t *reply, struct job *job);
    void *context;
};

bool link_open(struct link *link, struct loop *loop, struct diag *diag);
/* Interrupts the jobs that still wait for an answer. Harmless if it is closed. */
void link_close(struct link *link);

/* Holds the job until the answer comes. */
void link_send(struct link *link, struct job *job, const struct errand *errand);
/* The same for a request that is nothing but its "op". */
void link_order(struct link *link, struct job *job, const char *op);

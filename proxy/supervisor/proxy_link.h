/* The supervisor's requests to the proxy process, which proxy/worker/main_thread.h lists. They are
 * sent without waiting and answered in order. The link is opened before its process starts, so
 * requests can be made at any time. */
#pragma once

#include "proxy/io/message_channel.h"
#include "proxy/supervisor/async_completion.h"

struct proxy_link {
    struct message_channel *channel; /* NULL while it is closed */
    int far_end;                     /* for the process to come; else -1 */
    TAILQ_HEAD(, sent_request) asked;
    void (*broken)(struct proxy_link *link); /* the process hung up, or spoke out of turn */
    /* If set, it is shown each request once that is settled, and told whether it succeeded. */
    void (*settled)(struct proxy_link *link, struct message *request, bool succeeded,
                    struct completion *completion);
};

struct proxy_request {
    json_t *json; /* the link drops this reference */
    struct slice bytes;
    const int *fds;
    size_t fd_count;
    /* Called once; `reply` is NULL if the process ended first. Without it, an error in the reply
     * fails the completion, and any other reply joins the completion's result. */
    void (*answered)(void *context, const json_t *reply, struct completion *completion);
    void *context;
};

bool proxy_link_open(struct proxy_link *link, struct loop *loop, struct diag *diag);
/* The same for a process that runs already. Takes over `fd`. */
void proxy_link_adopt(struct proxy_link *link, struct loop *loop, int fd);
/* True if it is open, and every request has its answer. */
bool proxy_link_is_idle(const struct proxy_link *link);
/* Interrupts the jobs that still wait for an answer. Harmless if it is closed. */
void proxy_link_close(struct proxy_link *link);

/* Holds the completion until the answer comes. */
void proxy_link_send(struct proxy_link *link, struct completion *completion,
                     const struct proxy_request *request);
/* The same for a request that is nothing but its "op". */
void proxy_link_order(struct proxy_link *link, struct completion *completion, const char *op);

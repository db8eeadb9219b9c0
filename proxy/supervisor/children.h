/* The signer and the proxy process: starting them, and replacing one that ends. Both die with the
 * supervisor. */
#pragma once

#include "proxy/io/message_channel.h"
#include "proxy/supervisor/async_completion.h"
#include "proxy/supervisor/config.h"

struct child {
    pid_t pid;           /* 0 while there is none */
    json_t *confinement; /* its layers, as it reported them */
    unsigned restarts;

    /* The children's own. */
    struct children *family;
    struct timer restart;
    int64_t started_ms, delay_ms;
};

/* A signer that is still loading the CA. The one before it serves until it has. */
struct candidate {
    pid_t pid;
    struct message_channel *channel;
    json_t *report;
    int worker_ends[WORKERS_MAX];
    struct completion **waiting;
    size_t waiting_count;
};

struct children {
    struct child proxy, signer;
    struct diag signer_fault; /* why the last one could not start, or "" */

    /* The children's own. */
    struct supervisor *supervisor;
    struct candidate candidate;
    struct diag signer_refusal; /* by the proxy process, of the last that it answered for, or "" */
    uint64_t ca_stamp;          /* of the CA that the last signer tried */
    struct timer deadline;
};

void children_init(struct children *children, struct supervisor *supervisor);
void children_close(struct children *children);

/* Sends the request that a new proxy process must get first. */
void children_set_up_proxy(struct children *children, struct completion *completion);
/* The completion ends when the signer serves the workers. */
void children_start(struct children *children, struct completion *completion);

/* True if the CA's files are not those that the last signer was started with. */
bool children_ca_has_changed(const struct children *children);
/* Replaces the signer if they are not, or if the last could not start. */
void children_follow_ca(struct children *children, struct completion *completion);

/* For SIGCHLD. */
void children_reap(struct children *children);

/* Lets requests finish, and stops the loop once no child is left. */
void children_stop(struct children *children);
void children_stop_if_alone(const struct children *children);
/* Cuts that short. */
void children_kill(struct children *children);

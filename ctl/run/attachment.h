/* A run's sandbox in the daemon: it is attached before the command starts, attached again if the
 * daemon is replaced, and detached at the end. */
#pragma once

#include <poll.h>

#include "common/control/message.h"
#include "common/store/sandbox.h"
#include "ctl/run/options.h"
#include "ctl/run/publisher.h"
#include "log/record.h"

/* A zeroed one holds nothing. */
struct attachment {
    const struct run_options *options;
    char sandbox[SANDBOX_NAME_MAX + 1];
    int daemon; /* the control connection, or -1 while there is no daemon */

    /* The attachment's own. */
    json_t *request;
    int listeners[MESSAGE_FDS_MAX]; /* the jail's, kept for the next daemon */
    size_t listener_count;
    struct publisher publisher;
    bool redirected; /* if not, the proxy has the common ports inside */
    int notices;
    int folder; /* the sandbox's, locked so that a new daemon leaves it alone */
    int64_t lost_ms, retry_ms;
    bool on_demand; /* its last daemon was one that a run started */
    bool refusing;  /* the listeners are shut */
    bool removed, detached;
};

struct attachment_news {
    bool limit_spent;
    char host[RECORD_WORD_MAX]; /* of a request that was blocked or is held; or "" */
    bool held;                  /* it waits for approval */
    struct diag warning;        /* for the user, or "" */
};

/* Connects to the daemon, after starting one if none runs. `options` must outlive the rest. */
bool attachment_hold_daemon(struct attachment *attachment, const struct run_options *options,
                            struct diag *diag);
/* Makes the sandbox, with the listeners that it takes from the jail's "network" message, and
 * publishes the ports of the options. `secrets` may be NULL. `command` is for the log. */
bool attachment_open(struct attachment *attachment, struct message *network, json_t *secrets,
                     const char *command, struct diag *diag);

/* Publishes one more port, and takes over `listener`. */
bool attachment_publish(struct attachment *attachment, int listener, uint16_t port,
                        struct diag *diag);

/* Fills in what to wait for, and returns the timeout for poll(). */
int attachment_prepare(const struct attachment *attachment, struct pollfd *fd);
/* Call it after each poll(). */
struct attachment_news attachment_attend(struct attachment *attachment, bool readable);

/* Cuts what is left of the traffic, and returns run_counts_totals(). The sandbox's usage can be
 * read until attachment_close(). */
json_t *attachment_detach(struct attachment *attachment, int exit_status);
void attachment_close(struct attachment *attachment);

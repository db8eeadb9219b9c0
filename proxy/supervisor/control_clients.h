/* The connections to the control socket. Each has one request in hand at a time. */
#pragma once

#include "proxy/io/message_channel.h"
#include "proxy/supervisor/async_completion.h"

enum { CLIENTS_MAX = 8192 };

struct control_client {
    struct supervisor *supervisor;
    uid_t uid;
    bool holds;                    /* it keeps an on-demand daemon running */
    struct sandbox_entry *sandbox; /* the one that it attached, if any */
    struct completion *detaching;  /* its "detach" request, until that is answered */

    /* The clients' own. */
    struct message_channel *channel;
    LIST_ENTRY(control_client) link;
};

struct control_clients {
    struct supervisor *supervisor;
    int listener;
    struct event arrival;
    struct timer retry;
    LIST_HEAD(, control_client) all;
    size_t count;
};

/* Takes over `listener`, on which connections wait until control_clients_start(). */
void control_clients_init(struct control_clients *clients, struct supervisor *supervisor,
                          int listener);
void control_clients_start(struct control_clients *clients);
/* Removes the control socket. Those who are connected stay so. */
void control_clients_stop_listening(struct control_clients *clients);
/* No completion of a client may be left. */
void control_clients_close(struct control_clients *clients);

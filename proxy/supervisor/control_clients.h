/* The connections to the control socket. Each has one request in hand at a time. */
#pragma once

#include "proxy/supervisor/message_channel.h"
#include "proxy/supervisor/completion.h"

enum { CLIENTS_MAX = 8192 };

struct control_client {
    struct supervisor *supervisor;
    uid_t uid;
    bool holds;            /* it keeps an on-demand daemon running */
    struct entry *sandbox; /* the one that it attached, if any */

    /* The clients' own. */
    struct channel *channel;
    LIST_ENTRY(control_client) link;
};

struct clients {
    struct supervisor *supervisor;
    int listener;
    struct event arrival;
    struct timer retry;
    LIST_HEAD(, control_client) all;
    size_t count;
};

/* Takes over `listener`, on which connections wait until clients_start(). */
void clients_init(struct clients *clients, struct supervisor *supervisor, int listener);
void clients_start(struct clients *clients);
/* Removes the control socket. Those who are connected stay so. */
void clients_stop_listening(struct clients *clients);
/* No job of a client may be left. */
void clients_close(struct clients *clients);

/* The connections to the control socket. Each has one request in hand at a time. */
#pragma once

#include "proxy/io/message_channel.h"
#include "proxy/supervisor/async_completion.h"

enum { CLIENTS_MAX = 8192, LOGIN_SIZE = 128 };

struct control_client {
    struct supervisor *supervisor;
    uid_t uid;
    char login[LOGIN_SIZE];        /* by its own word, in its last request */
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
    bool owns_path; /* else the socket's name is another daemon's to remove */
    struct event arrival;
    struct timer retry;
    LIST_HEAD(, control_client) all;
    size_t count;
};

/* Takes over `listener`, and accepts nothing yet. */
void control_clients_init(struct control_clients *clients, struct supervisor *supervisor,
                          int listener);
/* While they are not accepted, connections wait. */
void control_clients_accept(struct control_clients *clients, bool accepts);
/* Takes over `fd`. Returns NULL if the peer is turned away. */
struct control_client *control_clients_admit(struct control_clients *clients, int fd, bool holds);
/* Removes the control socket. Those who are connected stay so. */
void control_clients_stop_listening(struct control_clients *clients);
/* No completion of a client may be left. */
void control_clients_close(struct control_clients *clients);

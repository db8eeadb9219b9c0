/* Control messages over a socket, for a process that must not block. */
#pragma once

#include "common/control/message.h"
#include "proxy/io/loop.h"

struct channel;

/* Both are called from the loop, or from channel_poll(). */
struct channel_handler {
    /* May take descriptors from the message. It must not free the channel. */
    void (*received)(void *owner, struct message *message);
    /* The last call, in which the channel may be freed. */
    void (*closed)(void *owner);
};

/* Takes over `fd`. */
struct channel *channel_new(struct loop *loop, int fd, const struct channel_handler *handler,
                            void *owner);
/* Drops what has not been sent. Harmless on NULL. */
void channel_free(struct channel *channel);

/* Queues a message with copies of the descriptors, and drops the reference to `json`. If
 * descriptors run out, the peer gets only the first ones. */
void channel_send(struct channel *channel, json_t *json, struct slice bytes, const int *fds,
                  size_t fd_count);

/* While it is paused, nothing is received. Nor is anything while a paused channel's reply waits to
 * be sent, so a peer that does not read cannot make the queue grow. */
void channel_pause(struct channel *channel);
void channel_resume(struct channel *channel);

/* Delivers now what has arrived. */
void channel_poll(struct channel *channel);

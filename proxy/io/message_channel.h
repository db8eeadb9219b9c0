/* Control messages over a socket, for a process that must not block. */
#pragma once

#include "common/control/message.h"
#include "proxy/io/loop.h"

struct message_channel;

/* Both are called from the loop, or from message_channel_poll(). */
struct channel_handler {
    /* May take descriptors from the message. It must not free the channel. */
    void (*received)(void *owner, struct message *message);
    /* The last call, in which the channel may be freed. */
    void (*closed)(void *owner);
};

/* Takes over `fd`. */
struct message_channel *message_channel_new(struct loop *loop, int fd,
                                            const struct channel_handler *handler, void *owner);
/* Drops what has not been sent. Harmless on NULL. */
void message_channel_free(struct message_channel *channel);

/* Queues a message with copies of the descriptors, and drops the reference to `json`. If
 * descriptors run out, the peer gets only the first ones. */
void message_channel_send(struct message_channel *channel, json_t *json, struct slice bytes,
                          const int *fds, size_t fd_count);

/* While it is paused, nothing is received. Nor is anything while a paused channel's reply waits to
 * be sent, so a peer that does not read cannot make the queue grow. */
void message_channel_pause(struct message_channel *channel);
void message_channel_resume(struct message_channel *channel);

/* Delivers now what has arrived. */
void message_channel_poll(struct message_channel *channel);

/* For a socket that another process still uses: between these two, nothing is sent or received. */
void message_channel_hold(struct message_channel *channel);
void message_channel_release(struct message_channel *channel);

/* True between messages, in both directions. Another process can then go on with the socket. */
bool message_channel_is_idle(const struct message_channel *channel);
int message_channel_fd(const struct message_channel *channel);

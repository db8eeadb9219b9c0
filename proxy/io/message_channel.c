#include "proxy/io/message_channel.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MESSAGES_PER_TURN = 256 };

struct frame {
    TAILQ_ENTRY(frame) link;
    struct buffer bytes;
    size_t fd_count;
    int fds[];
};

struct message_channel {
    int fd;
    struct event readable, writable;
    const struct channel_handler *handler;
    void *owner;
    struct message_reader reader;
    TAILQ_HEAD(, frame) frames;
    enum { LISTENING, HELD, PAUSED, RESUMING, ENDED } state;
};

static void close_fds(struct frame *frame)
{
    while (frame->fd_count)
        close(frame->fds[--frame->fd_count]);
}

static void drop_frame(struct message_channel *channel, struct frame *frame)
{
    TAILQ_REMOVE(&channel->frames, frame, link);
    close_fds(frame);
    buffer_free(&frame->bytes);
    free(frame);
}

static void flush(struct message_channel *channel)
{
    for (struct frame *frame = TAILQ_FIRST(&channel->frames), *next; frame; frame = next) {
        ssize_t sent = message_send_part(channel->fd, buffer_slice(&frame->bytes), frame->fds,
                                         frame->fd_count);

        if (sent < 0 && errno != EAGAIN) {
            /* The reading side then reports the end, after whatever the peer said last. */
            shutdown(channel->fd, SHUT_RDWR);
        } else if (sent < (ssize_t)buffer_length(&frame->bytes)) {
            if (sent > 0) {
                buffer_consume(&frame->bytes, (size_t)sent);
                close_fds(frame);
            }
            event_add(&channel->writable, NULL);
            return;
        }
        next = TAILQ_NEXT(frame, link);
        drop_frame(channel, frame);
    }
    if (channel->state == RESUMING) {
        channel->state = LISTENING;
        event_add(&channel->readable, NULL);
    }
}

void message_channel_poll(struct message_channel *channel)
{
    for (int i = 0; i < MESSAGES_PER_TURN && channel->state == LISTENING; i++) {
        struct message message;
        enum message_status status = message_read(channel->fd, &channel->reader, &message, NULL);

        if (status == MESSAGE_PARTIAL)
            return;
        if (status != MESSAGE_READY) {
            channel->state = ENDED;
            event_del(&channel->readable);
            channel->handler->closed(channel->owner);
            return;
        }
        channel->handler->received(channel->owner, &message);
        message_free(&message);
    }
}

static void on_ready(evutil_socket_t fd, short what, void *channel)
{
    (void)fd;
    if (what & EV_WRITE)
        flush(channel);
    else
        message_channel_poll(channel);
}

struct message_channel *message_channel_new(struct loop *loop, int fd,
                                            const struct channel_handler *handler, void *owner)
{
    struct message_channel *channel = xcalloc(1, sizeof(*channel));

    channel->fd = fd;
    channel->handler = handler;
    channel->owner = owner;
    TAILQ_INIT(&channel->frames);
    evutil_make_socket_nonblocking(fd);
    event_assign(&channel->readable, loop_base(loop), fd, EV_READ | EV_PERSIST, on_ready, channel);
    event_assign(&channel->writable, loop_base(loop), fd, EV_WRITE, on_ready, channel);
    event_add(&channel->readable, NULL);
    return channel;
}

void message_channel_free(struct message_channel *channel)
{
    if (!channel)
        return;
    event_del(&channel->readable);
    event_del(&channel->writable);
    for (struct frame *frame = TAILQ_FIRST(&channel->frames), *next; frame; frame = next) {
        next = TAILQ_NEXT(frame, link);
        drop_frame(channel, frame);
    }
    message_reader_free(&channel->reader);
    close(channel->fd);
    free(channel);
}

void message_channel_send(struct message_channel *channel, json_t *json, struct slice bytes,
                          const int *fds, size_t fd_count)
{
    struct frame *frame = xcalloc(1, sizeof(*frame) + fd_count * sizeof(int));
    bool idle = TAILQ_EMPTY(&channel->frames);

    while (frame->fd_count < fd_count &&
           (frame->fds[frame->fd_count] = fcntl(fds[frame->fd_count], F_DUPFD_CLOEXEC, 0)) >= 0)
        frame->fd_count++;
    message_encode(&frame->bytes, must(json), bytes, fd_count);
    json_decref(json);
    TAILQ_INSERT_TAIL(&channel->frames, frame, link);
    if (idle && channel->state != HELD)
        flush(channel);
}

void message_channel_pause(struct message_channel *channel)
{
    channel->state = PAUSED;
    event_del(&channel->readable);
}

void message_channel_resume(struct message_channel *channel)
{
    channel->state = RESUMING;
    flush(channel);
}

void message_channel_hold(struct message_channel *channel)
{
    channel->state = HELD;
    event_del(&channel->readable);
}

void message_channel_release(struct message_channel *channel)
{
    channel->state = LISTENING;
    event_add(&channel->readable, NULL);
    flush(channel);
}

bool message_channel_is_idle(const struct message_channel *channel)
{
    return channel->state == LISTENING && TAILQ_EMPTY(&channel->frames) &&
           buffer_length(&channel->reader.input) == 0;
}

int message_channel_fd(const struct message_channel *channel)
{
    return channel->fd;
}

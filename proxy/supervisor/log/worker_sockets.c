#include "proxy/supervisor/log/worker_sockets.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "log/batch_layout.h"

enum { DRAIN_BATCHES_MAX = 1024 }; /* from one worker, which may never stop sending */

/* One worker's socket. */
struct worker_socket {
    struct worker_sockets *worker_sockets;
    int fd;
    json_t *layout; /* NULL if it is this release's */
    struct buffer converted;
    struct event readable, writable;
    uint64_t received; /* the highest ticket */
    struct log_receipt due, sent;
    struct log_pace pace; /* not sent yet, unless its delay is 0 */
    LIST_ENTRY(worker_socket) link;
};

static void socket_close(struct worker_socket *feed)
{
    LIST_REMOVE(feed, link);
    event_del(&feed->readable);
    event_del(&feed->writable);
    close(feed->fd);
    json_decref(feed->layout);
    buffer_free(&feed->converted);
    free(feed);
}

/* If the socket is full, the sandbox's next record brings another. */
static void send_pace(struct worker_socket *feed)
{
    if (feed->pace.delay_ms)
        (void)send(feed->fd, &feed->pace, sizeof(feed->pace), MSG_DONTWAIT | MSG_NOSIGNAL);
    feed->pace.delay_ms = 0;
}

void worker_sockets_pace(struct worker_sockets *worker_sockets, struct slice sandbox,
                         int64_t delay_ms)
{
    struct worker_socket *feed = worker_sockets->sender;

    if (!slice_equals(slice_of(feed->pace.sandbox), sandbox))
        send_pace(feed);
    feed->pace.delay_ms = delay_ms;
    (void)snprintf(feed->pace.sandbox, sizeof(feed->pace.sandbox), "%.*s", SLICE_ARGS(sandbox));
}

/* The record of another release borrows from `converted`. */
static bool unpack(struct worker_socket *feed, struct slice *bytes, struct record *record)
{
    struct buffer *converted = &feed->converted;

    if (!feed->layout)
        return log_batch_unpack(bytes, record);
    buffer_clear(converted);
    if (!log_batch_convert(feed->layout, bytes, converted))
        return false;

    struct slice own = buffer_slice(converted);

    return log_batch_unpack(&own, record);
}

/* False if the batch is malformed. */
static bool take_batch(struct worker_socket *feed, struct slice bytes, struct log_batch_head *head)
{
    int64_t now_ms = clock_wall_ms();
    struct record record;
    bool complete = true;

    if (bytes.length < sizeof(*head) || bytes.length > LOG_BATCH_MAX)
        return false;
    memcpy(head, bytes.data, sizeof(*head));
    feed->worker_sockets->sender = feed;
    for (bytes = slice_skip(bytes, sizeof(*head)); bytes.length;) {
        if (!unpack(feed, &bytes, &record))
            return false;
        record.time_ms = now_ms;
        complete &= feed->worker_sockets->take(feed->worker_sockets, &record);
    }
    send_pace(feed);
    if (head->ticket)
        feed->received = head->ticket;
    if (head->ticket && !complete)
        feed->due.dropped = head->ticket;
    return true;
}

/* Takes one batch. False if there was none, in which case the feed may be gone. */
static bool socket_receive(struct worker_socket *feed)
{
    struct worker_sockets *worker_sockets = feed->worker_sockets;
    struct log_batch_head head = {0};
    ssize_t size = recv(feed->fd, worker_sockets->batch, sizeof(worker_sockets->batch),
                        MSG_DONTWAIT | MSG_TRUNC);

    /* A worker that ends with a receipt unread resets the socket, ahead of its last batches. */
    if (size < 0 && (errno == EAGAIN || errno == EINTR || errno == ECONNRESET))
        return errno != EAGAIN;

    bool taken =
        size > 0 && take_batch(feed, (struct slice){worker_sockets->batch, (size_t)size}, &head);

    if (size > 0)
        worker_sockets->batch_ended(worker_sockets, head.lost, !taken);
    if (!taken)
        socket_close(feed);
    return taken;
}

static void socket_readable(evutil_socket_t fd, short what, void *feed)
{
    (void)fd;
    (void)what;
    socket_receive(feed);
}

static void socket_tell(evutil_socket_t fd, short what, void *argument)
{
    struct worker_socket *feed = argument;

    (void)what;
    if (memcmp(&feed->due, &feed->sent, sizeof(feed->due)) == 0)
        return;
    if (send(fd, &feed->due, sizeof(feed->due), MSG_DONTWAIT | MSG_NOSIGNAL) >= 0)
        feed->sent = feed->due;
    else if (errno == EAGAIN)
        event_add(&feed->writable, NULL);
}

void worker_sockets_add(struct worker_sockets *worker_sockets, int fd, json_t *layout)
{
    struct worker_socket *feed = xcalloc(1, sizeof(*feed));
    struct event_base *base = loop_base(worker_sockets->loop);

    feed->worker_sockets = worker_sockets;
    feed->fd = fd;
    if (layout && !json_equal(layout, log_batch_layout()))
        feed->layout = json_incref(layout);
    event_assign(&feed->readable, base, fd, EV_READ | EV_PERSIST, socket_readable, feed);
    event_assign(&feed->writable, base, fd, EV_WRITE, socket_tell, feed);
    if (!worker_sockets->paused)
        event_add(&feed->readable, NULL);
    LIST_INSERT_HEAD(&worker_sockets->all, feed, link);
}

bool worker_sockets_each(const struct worker_sockets *worker_sockets,
                         bool (*visit)(void *context, int fd, json_t *layout), void *context)
{
    const struct worker_socket *feed;

    LIST_FOREACH (feed, &worker_sockets->all, link)
        if (!visit(context, feed->fd, feed->layout ? feed->layout : log_batch_layout()))
            return false;
    return true;
}

void worker_sockets_close(struct worker_sockets *worker_sockets)
{
    for (struct worker_socket *feed = LIST_FIRST(&worker_sockets->all), *next; feed; feed = next) {
        next = LIST_NEXT(feed, link);
        socket_close(feed);
    }
}

void worker_sockets_pause(struct worker_sockets *worker_sockets, bool paused)
{
    struct worker_socket *feed;

    worker_sockets->paused = paused;
    LIST_FOREACH (feed, &worker_sockets->all, link)
        if (paused)
            event_del(&feed->readable);
        else
            event_add(&feed->readable, NULL);
}

void worker_sockets_drain(struct worker_sockets *worker_sockets)
{
    for (struct worker_socket *feed = LIST_FIRST(&worker_sockets->all), *next; feed; feed = next) {
        next = LIST_NEXT(feed, link);
        for (int i = 0; i < DRAIN_BATCHES_MAX && socket_receive(feed); i++)
            continue;
    }
}

void worker_sockets_tell(struct worker_sockets *worker_sockets, enum log_condition condition,
                         bool written)
{
    struct worker_socket *feed;

    LIST_FOREACH (feed, &worker_sockets->all, link) {
        feed->due.condition = condition;
        if (written)
            feed->due.written = feed->received;
        socket_tell(feed->fd, 0, feed);
    }
}

#include "proxy/supervisor/log/worker_sockets.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"

enum { DRAIN_BATCHES_MAX = 1024 }; /* from one worker, which may never stop sending */

/* One worker's socket. */
struct feed {
    struct feeds *feeds;
    int fd;
    struct event readable, writable;
    uint64_t received; /* the highest ticket */
    struct log_receipt due, sent;
    LIST_ENTRY(feed) link;
};

static void feed_close(struct feed *feed)
{
    LIST_REMOVE(feed, link);
    event_del(&feed->readable);
    event_del(&feed->writable);
    close(feed->fd);
    free(feed);
}

/* False if the batch is malformed. */
static bool take_batch(struct feed *feed, struct slice bytes, struct log_batch_head *head)
{
    int64_t now_ms = clock_wall_ms();
    struct record record;
    bool complete = true;

    if (bytes.length < sizeof(*head) || bytes.length > LOG_BATCH_MAX)
        return false;
    memcpy(head, bytes.data, sizeof(*head));
    for (bytes = slice_skip(bytes, sizeof(*head)); bytes.length;) {
        if (!log_batch_unpack(&bytes, &record))
            return false;
        record.time_ms = now_ms;
        complete &= feed->feeds->take(feed->feeds, &record);
    }
    if (head->ticket)
        feed->received = head->ticket;
    if (head->ticket && !complete)
        feed->due.dropped = head->ticket;
    return true;
}

/* Takes one batch. False if there was none, in which case the feed may be gone. */
static bool feed_receive(struct feed *feed)
{
    struct feeds *feeds = feed->feeds;
    struct log_batch_head head = {0};
    ssize_t size = recv(feed->fd, feeds->batch, sizeof(feeds->batch), MSG_DONTWAIT | MSG_TRUNC);

    /* A worker that ends with a receipt unread resets the socket, ahead of its last batches. */
    if (size < 0 && (errno == EAGAIN || errno == EINTR || errno == ECONNRESET))
        return errno != EAGAIN;

    bool taken = size > 0 && take_batch(feed, (struct slice){feeds->batch, (size_t)size}, &head);

    if (size > 0)
        feeds->batch_ended(feeds, head.lost, !taken);
    if (!taken)
        feed_close(feed);
    return taken;
}

static void feed_readable(evutil_socket_t fd, short what, void *feed)
{
    (void)fd;
    (void)what;
    feed_receive(feed);
}

static void feed_tell(evutil_socket_t fd, short what, void *argument)
{
    struct feed *feed = argument;

    (void)what;
    if (memcmp(&feed->due, &feed->sent, sizeof(feed->due)) == 0)
        return;
    if (send(fd, &feed->due, sizeof(feed->due), MSG_DONTWAIT | MSG_NOSIGNAL) >= 0)
        feed->sent = feed->due;
    else if (errno == EAGAIN)
        event_add(&feed->writable, NULL);
}

void feeds_add(struct feeds *feeds, int fd)
{
    struct feed *feed = xcalloc(1, sizeof(*feed));
    struct event_base *base = loop_base(feeds->loop);

    feed->feeds = feeds;
    feed->fd = fd;
    event_assign(&feed->readable, base, fd, EV_READ | EV_PERSIST, feed_readable, feed);
    event_assign(&feed->writable, base, fd, EV_WRITE, feed_tell, feed);
    if (!feeds->paused)
        event_add(&feed->readable, NULL);
    LIST_INSERT_HEAD(&feeds->all, feed, link);
}

void feeds_close(struct feeds *feeds)
{
    for (struct feed *feed = LIST_FIRST(&feeds->all), *next; feed; feed = next) {
        next = LIST_NEXT(feed, link);
        feed_close(feed);
    }
}

void feeds_pause(struct feeds *feeds, bool paused)
{
    struct feed *feed;

    feeds->paused = paused;
    LIST_FOREACH (feed, &feeds->all, link)
        if (paused)
            event_del(&feed->readable);
        else
            event_add(&feed->readable, NULL);
}

void feeds_drain(struct feeds *feeds)
{
    for (struct feed *feed = LIST_FIRST(&feeds->all), *next; feed; feed = next) {
        next = LIST_NEXT(feed, link);
        for (int i = 0; i < DRAIN_BATCHES_MAX && feed_receive(feed); i++)
            continue;
    }
}

void feeds_tell(struct feeds *feeds, enum log_condition condition, bool written)
{
    struct feed *feed;

    LIST_FOREACH (feed, &feeds->all, link) {
        feed->due.condition = condition;
        if (written)
            feed->due.written = feed->received;
        feed_tell(feed->fd, 0, feed);
    }
}

/* A stream that its owner is done with. Closing a socket that has unread bytes resets it, and a
 * reset discards unsent ones, so it may have to wait for the peer before it can go. */
#include "proxy/io/stream_private.h"

#include <errno.h>
#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    CLOSING_SPARED = 8, /* of a sandbox that is out of descriptors; then its oldest gives way */
    FLUSH_STALL_MS = 300000, /* for a peer that reads nothing */
    LINGER_MS = 5000,        /* for the peer to close its side, or to take what precedes a reset */
    DELIVERY_CHECK_MS = 10,
};

struct closing {
    struct stream *stream;
    enum stream_closing how;
    bool flushed, peer_closed;
    int64_t deadline_ms;
    struct timer timer;
    struct task task;
    TAILQ_ENTRY(closing) link, share_link;
};

static void destroy(struct closing *closing)
{
    struct stream *stream = closing->stream;
    struct io *io = stream->io;

    if (closing->how == CLOSE_RESET || closing->how == CLOSE_DROP || stream_backlog(stream))
        setsockopt(stream->fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
                   sizeof(struct linger));
    stream_free_tls(stream);
    stream_watch_reads(stream, false);
    stream_drop_output(stream);
    io_discard(stream->share, &stream->in);
    loop_cancel(io->loop, &stream->flush);
    loop_cancel(io->loop, &closing->task);
    timer_stop(&closing->timer);
    close(stream->fd);
    TAILQ_REMOVE(&io->closing, closing, link);
    TAILQ_REMOVE(&stream->share->closing, closing, share_link);
    stream->share->closing_count--;
    share_return(stream->share, RESOURCE_DESCRIPTORS, 1);
    io->flushing_count -= !closing->flushed;
    stream_stop_awaiting_address(stream);
    LIST_REMOVE(stream, link);
    io->sockets--;
    free(stream);
    free(closing);
}

static bool is_delivered(const struct stream *stream)
{
    int unacknowledged = 0;

    return ioctl(stream->fd, SIOCOUTQ, &unacknowledged) != 0 || unacknowledged == 0 ||
           stream->end == STREAM_BROKEN;
}

/* Everything has been handed to the kernel. */
static void linger(struct closing *closing)
{
    struct stream *stream = closing->stream;
    int64_t left_ms = closing->deadline_ms - loop_now_ms(stream->io->loop);

    if (closing->how == CLOSE_RESET && left_ms > 0 && !is_delivered(stream)) {
        timer_set(&closing->timer, DELIVERY_CHECK_MS);
    } else if (closing->how == CLOSE_RESET || closing->peer_closed || left_ms <= 0) {
        destroy(closing);
    } else {
        stream->fin_wanted = true;
        stream_send(stream);
        timer_set(&closing->timer, left_ms);
    }
}

void stream_closing_flushed(struct stream *stream)
{
    struct closing *closing = stream->closing;

    if (closing->task.queued)
        return;
    if (stream->write_failed) {
        destroy(closing);
    } else if (stream->write_event) {
        timer_set(&closing->timer, FLUSH_STALL_MS);
    } else if (!closing->flushed) {
        closing->flushed = true;
        closing->deadline_ms = loop_now_ms(stream->io->loop) + LINGER_MS;
        stream->io->flushing_count--;
        linger(closing);
    }
}

void stream_closing_read(struct stream *stream)
{
    struct closing *closing = stream->closing;

    if (closing->task.queued)
        return;

    ssize_t got = recv(stream->fd, stream->io->received, sizeof(stream->io->received), MSG_TRUNC);

    if (got > 0 || (got < 0 && (errno == EAGAIN || errno == EINTR)))
        return;
    closing->peer_closed = true;
    stream_watch_reads(stream, false);
    if (got < 0)
        destroy(closing);
    else if (closing->flushed)
        linger(closing);
}

static void on_timer(struct timer *timer)
{
    struct closing *closing = CONTAINER_OF(timer, struct closing, timer);

    if (closing->flushed)
        linger(closing);
    else
        destroy(closing);
}

/* Deferred, because the owner may have closed the stream from one of its handlers. */
static void begin_closing(struct task *task)
{
    struct closing *closing = CONTAINER_OF(task, struct closing, task);
    struct stream *stream = closing->stream;
    struct closing *oldest = TAILQ_FIRST(&stream->share->closing);

    if (stream->share->closing_count > CLOSING_SPARED && !oldest->task.queued &&
        oldest != closing && !share_has_room(stream->share, RESOURCE_DESCRIPTORS, 0))
        destroy(oldest);
    if (closing->how == CLOSE_DROP) {
        destroy(closing);
        return;
    }
    if (closing->how == CLOSE_FINISH)
        stream_shutdown(stream, true);
    stream_send(stream);
    stream_free_tls(stream);
    io_discard(stream->share, &stream->in);
    /* A reset follows in any case, and reading would only spur the peer on. */
    stream_watch_reads(stream, !closing->peer_closed && closing->how != CLOSE_RESET);
    stream_closing_flushed(stream);
}

void stream_close(struct stream *stream, enum stream_closing how)
{
    struct closing *closing = xcalloc(1, sizeof(*closing));
    struct io *io = stream->io;

    closing->stream = stream;
    closing->how = how;
    closing->peer_closed = stream->end != STREAM_OPEN;
    closing->task.run = begin_closing;
    timer_init(&closing->timer, io->loop, on_timer);
    TAILQ_INSERT_TAIL(&io->closing, closing, link);
    TAILQ_INSERT_TAIL(&stream->share->closing, closing, share_link);
    stream->share->closing_count++;
    io->flushing_count++;
    stream->closing = closing;
    stream_read_promptly(stream);
    if (how == CLOSE_DROP)
        stream_drop_output(stream);
    loop_cancel(io->loop, &stream->wake);
    loop_cancel(io->loop, &stream->handshake);
    loop_cancel(io->loop, &stream->flush);
    loop_defer(io->loop, &closing->task);
}

void stream_abandon_closing(struct io *io)
{
    for (struct closing *closing = TAILQ_FIRST(&io->closing), *next; closing; closing = next) {
        next = TAILQ_NEXT(closing, link);
        destroy(closing);
    }
}

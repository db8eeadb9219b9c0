/* The reading side. Events are level-triggered, and a pause takes the read event out of the base
 * only if it fires, so that a request and its response cost no call to epoll_ctl(). */
#include "proxy/io/stream_private.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

enum { UNREAD_SPARED = 4096 };

void stream_watch_reads(struct stream *stream, bool wanted)
{
    if (wanted && !stream->reading)
        event_add(&stream->read_event, NULL);
    else if (!wanted && stream->reading)
        event_del(&stream->read_event);
    stream->reading = wanted;
}

void stream_note_end(struct stream *stream, enum stream_end end, const char *error)
{
    if (stream->end != STREAM_OPEN)
        return;
    stream->end = end;
    if (!stream->error)
        stream->error = error;
}

void stream_note_failed_read(struct stream *stream, ssize_t result)
{
    if (result < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    /* A failed write may have taken the error that this read would have got. */
    if (result < 0 || stream->write_failed)
        stream_note_end(stream, STREAM_BROKEN, strerrordesc_np(result < 0 ? errno : EPIPE));
    else
        stream_note_end(stream, stream->secure ? STREAM_CUT : STREAM_FINISHED,
                        "the connection was closed");
}

static bool is_listening(const struct stream *stream)
{
    return !stream->paused && !stream->closing && !stream->tls_has_input;
}

/* Returns what the handlers leave. */
static struct slice offer(struct stream *stream, struct slice bytes)
{
    while (bytes.length && is_listening(stream)) {
        const struct stream_handler *handler = stream->handler;
        size_t taken = handler->data(stream, bytes);

        if (taken == 0 && handler == stream->handler)
            break;
        bytes = slice_skip(bytes, taken);
    }
    return bytes;
}

/* No flow answers for an unfinished head, or for requests sent ahead of their turn. */
static void shed_unread(struct stream *stream)
{
    if (stream->closing || share_has_room(stream->share, RESOURCE_MEMORY, 0))
        return;
    share_note_shortage(stream->share, RESOURCE_MEMORY);
    io_discard(stream->share, &stream->in);
    stream->end = STREAM_OPEN; /* a clean end is one no longer */
    stream_note_end(stream, STREAM_BROKEN, "the sandbox has used up its share of memory");
}

/* Of the handshake with an origin, whose next step takes all that is unread. */
static bool is_between_steps(const struct stream *stream)
{
    return stream->tls_has_input && stream->ssl && !SSL_is_server(stream->ssl);
}

static void deliver(struct stream *stream, struct slice fresh)
{
    if (buffer_length(&stream->in) == 0) {
        io_queue(stream->share, &stream->in, offer(stream, fresh));
    } else {
        io_queue(stream->share, &stream->in, fresh);

        struct slice all = buffer_slice(&stream->in);

        io_dequeue(stream->share, &stream->in, all.length - offer(stream, all).length);
    }
    if (buffer_length(&stream->in) > UNREAD_SPARED && !is_between_steps(stream))
        shed_unread(stream);
    if (stream->end != STREAM_OPEN && !stream->end_told && is_listening(stream)) {
        stream->end_told = true;
        stream->handler->ended(stream);
    }
}

static void receive(struct stream *stream)
{
    struct slice bytes = {stream->io->received, 0};

    if (!stream->handler->readable || !stream->handler->readable(stream)) {
        ssize_t got = recv(stream->fd, stream->io->received, IO_READ_SIZE, 0);

        if (got > 0) {
            bytes.length = (size_t)got;
            stream_note_read(stream, bytes.length, IO_READ_SIZE);
        } else {
            stream_note_failed_read(stream, got);
        }
    }
    deliver(stream, stream->secure && bytes.length ? stream_decrypt(stream, bytes) : bytes);
}

static bool wants_to_read(const struct stream *stream)
{
    return !stream->paused && stream->end == STREAM_OPEN;
}

void stream_read_more(struct stream *stream)
{
    if (wants_to_read(stream) && !stream->handshaking)
        receive(stream);
}

static void on_readable(evutil_socket_t fd, short what, void *argument)
{
    struct stream *stream = argument;

    (void)fd;
    (void)what;
    if (stream->closing) {
        stream_closing_read(stream);
    } else if (!wants_to_read(stream) || stream->handshake.queued) {
        stream_watch_reads(stream, false);
    } else if (stream->handshaking) {
        loop_defer_slow_fairly(stream->io->loop, &stream->handshake, &stream->share->slow_round);
    } else {
        receive(stream);
        loop_yield(stream->io->loop);
    }
}

void stream_on_writable(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    stream_flush(argument);
}

static void on_flush(struct task *task)
{
    stream_flush(CONTAINER_OF(task, struct stream, flush));
}

/* Feeds the handshake what was read before it began, or was left by its last step. That is never
 * more than a hello and a read. */
static void feed_handshake(struct stream *stream)
{
    struct buffer early = stream->in;
    struct slice rest = buffer_slice(&early);

    stream->in = (struct buffer){0};
    stream->tls_has_input = false;
    if (stream->layered && rest.length)
        stream_note_end(stream, STREAM_BROKEN, "bytes came before the TLS handshake");
    do {
        io_queue(stream->share, &stream->in,
                 stream_decrypt(stream, slice_take(rest, IO_READ_SIZE)));
        rest = slice_skip(rest, IO_READ_SIZE);
    } while (rest.length && !stream->closing && !stream->tls_has_input);
    if (stream->tls_has_input)
        io_queue(stream->share, &stream->in, rest);
    io_discard(stream->share, &early);
}

/* A step of a handshake costs as much as dozens of requests, so it waits its turn. */
static void on_handshake(struct task *task)
{
    struct stream *stream = CONTAINER_OF(task, struct stream, handshake);

    if (wants_to_read(stream))
        stream_watch_reads(stream, true);
    if (stream->tls_has_input) {
        feed_handshake(stream);
        deliver(stream, (struct slice){0});
    } else if (wants_to_read(stream)) {
        receive(stream);
    }
}

static void on_wake(struct task *task)
{
    deliver(CONTAINER_OF(task, struct stream, wake), (struct slice){0});
}

struct stream *stream_new(struct io *io, struct share *share, int fd)
{
    struct stream *stream = xcalloc(1, sizeof(*stream));
    struct event_base *base = loop_base(io->loop);

    stream->io = io;
    stream->share = share;
    stream->fd = fd;
    stream->paused = true;
    stream->wake.run = on_wake;
    stream->flush.run = on_flush;
    stream->handshake.run = on_handshake;
    event_assign(&stream->read_event, base, fd, EV_READ | EV_PERSIST, on_readable, stream);
    LIST_INSERT_HEAD(&io->streams, stream, link);
    io->sockets++;
    share_add(share, RESOURCE_DESCRIPTORS, 1);
    return stream;
}

void stream_set_share(struct stream *stream, struct share *share)
{
    share_move(stream->share, share, RESOURCE_DESCRIPTORS, 1 + (stream->pipe ? PIPE_ENDS : 0));
    share_move(stream->share, share, RESOURCE_MEMORY,
               buffer_length(&stream->in) + stream_backlog(stream));
    stream->share = share;
}

void stream_give(struct stream *stream, const struct stream_handler *handler, void *owner)
{
    stream->handler = handler;
    stream->owner = owner;
    stream->end_told = stream->write_failure_told = false;
    if (stream->write_failed)
        loop_defer(stream->io->loop, &stream->flush);
    stream_pause(stream);
    stream_resume(stream);
}

void stream_pause(struct stream *stream)
{
    stream->paused = true;
}

void stream_resume(struct stream *stream)
{
    if (!stream->paused)
        return;
    stream->paused = false;
    stream_watch_reads(stream, stream->end == STREAM_OPEN);
    if (buffer_length(&stream->in) || stream->end != STREAM_OPEN)
        loop_defer(stream->io->loop, &stream->wake);
    stream_read_on_later(stream);
}

bool stream_peer_has_left(const struct stream *stream)
{
    struct pollfd question = {.fd = stream->fd, .events = POLLRDHUP};

    return stream->end != STREAM_OPEN || poll(&question, 1, 0) > 0;
}

/* The writing side. Small writes gather until the end of the loop's turn, so that a head and its
 * body share a record and a system call; large ones leave at once, many records to a call. */
#include "proxy/io/stream_private.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

enum { BACKLOG_LIMIT = 48 * 1024, RECORD_OVERHEAD = 64 };

size_t stream_backlog(const struct stream *stream)
{
    return buffer_length(&stream->staged) + buffer_length(&stream->out) +
           (stream->pipe ? stream->pipe->length : 0);
}

static void watch_writes(struct stream *stream, bool wanted)
{
    if (wanted && !stream->write_event) {
        stream->write_event = must(event_new(loop_base(stream->io->loop), stream->fd,
                                             EV_WRITE | EV_PERSIST, stream_on_writable, stream));
        event_add(stream->write_event, NULL);
    } else if (!wanted && stream->write_event) {
        event_free(stream->write_event);
        stream->write_event = NULL;
    }
}

static void return_pipe(struct stream *stream)
{
    share_return(stream->share, RESOURCE_MEMORY, stream->pipe->length);
    share_return(stream->share, RESOURCE_DESCRIPTORS, PIPE_ENDS);
    io_return_pipe(stream->io, stream->pipe);
    stream->pipe = NULL;
}

void stream_drop_output(struct stream *stream)
{
    io_discard(stream->share, &stream->staged);
    io_discard(stream->share, &stream->out);
    if (stream->pipe)
        return_pipe(stream);
    watch_writes(stream, false);
}

void stream_fail_writes(struct stream *stream, const char *error)
{
    if (!stream->error)
        stream->error = error;
    stream->write_failed = stream->congested = true;
    stream_drop_output(stream);
    loop_defer(stream->io->loop, &stream->flush);
}

static void encrypt(struct stream *stream, struct slice plaintext)
{
    if (plaintext.length && !stream_encrypt(stream, plaintext))
        stream_fail_writes(stream, "TLS failed");
}

static void seal_staged(struct stream *stream)
{
    if (!stream->staged.data || stream_is_renegotiating(stream))
        return;
    io_with_memory(stream->io, &stream->out);
    encrypt(stream, buffer_slice(&stream->staged));
    io_dequeue_to_spare(stream->io, stream->share, &stream->staged, buffer_length(&stream->staged));
}

/* Whole records are encrypted where they lie; only the ends of `bytes` are copied. */
static void queue_for_tls(struct stream *stream, struct slice bytes)
{
    size_t staged = buffer_length(&stream->staged);

    if (staged + bytes.length >= IO_RECORD_SIZE && !stream_is_renegotiating(stream)) {
        size_t total = staged + bytes.length;

        buffer_reserve(&stream->out, total + (total / IO_RECORD_SIZE + 1) * RECORD_OVERHEAD);
        if (staged) {
            size_t missing = IO_RECORD_SIZE - staged % IO_RECORD_SIZE;

            io_queue(stream->share, &stream->staged, slice_take(bytes, missing));
            bytes = slice_skip(bytes, missing);
            seal_staged(stream);
        }

        size_t whole = bytes.length - bytes.length % IO_RECORD_SIZE;

        encrypt(stream, slice_take(bytes, whole));
        bytes = slice_skip(bytes, whole);
    }
    if (bytes.length)
        io_queue(stream->share, io_with_memory(stream->io, &stream->staged), bytes);
}

/* Returns how many bytes a call that returned `result` moved. */
static size_t sent_by(struct stream *stream, ssize_t result)
{
    if (result < 0 && errno != EAGAIN && errno != EINTR)
        stream_fail_writes(stream, strerrordesc_np(errno));
    return result > 0 ? (size_t)result : 0;
}

static size_t splice_from(struct stream *stream, const struct pipe *pipe, size_t size)
{
    return sent_by(stream, splice(pipe->fds[0], NULL, stream->fd, NULL, size, SPLICE_F_NONBLOCK));
}

void stream_send(struct stream *stream)
{
    size_t sent;

    seal_staged(stream);
    if (stream->pipe && (sent = splice_from(stream, stream->pipe, stream->pipe->length))) {
        stream->pipe->length -= sent;
        share_return(stream->share, RESOURCE_MEMORY, sent);
        if (stream->pipe->length == 0)
            return_pipe(stream);
    }

    struct slice out = buffer_slice(&stream->out);

    if (!stream->pipe && out.length) {
        /* The last bytes then share a packet with the FIN. */
        int flags = MSG_NOSIGNAL | (stream->fin_wanted ? MSG_MORE : 0);

        sent = sent_by(stream, send(stream->fd, out.data, out.length, flags));
        io_dequeue_to_spare(stream->io, stream->share, &stream->out, sent);
    }
    watch_writes(stream, stream_backlog(stream) > buffer_length(&stream->staged));
    if (stream->fin_wanted && !stream->fin_sent && !stream->write_event) {
        shutdown(stream->fd, SHUT_WR);
        stream->fin_sent = true;
    }
}

void stream_flush(struct stream *stream)
{
    stream_send(stream);
    if (stream->closing) {
        stream_closing_flushed(stream);
    } else if (stream->write_failed) {
        bool untold = !stream->write_failure_told;

        stream->write_failure_told = true;
        if (untold && stream->handler && stream->handler->unwritable)
            stream->handler->unwritable(stream);
    } else if (stream->congested && stream_backlog(stream) == 0) {
        stream->congested = false;
        if (stream->handler && stream->handler->drained)
            stream->handler->drained(stream);
    }
}

bool stream_write_parts(struct stream *stream, const struct slice *parts, size_t count)
{
    stream_read_promptly(stream);
    for (size_t i = 0; i < count && !stream->write_failed && !stream->fin_wanted; i++) {
        if (stream->secure)
            queue_for_tls(stream, parts[i]);
        else
            io_queue(stream->share, &stream->out, parts[i]);
    }
    if (!stream->write_event && stream_backlog(stream) >= BACKLOG_LIMIT)
        stream_send(stream);
    if (!stream->write_event)
        loop_defer(stream->io->loop, &stream->flush);
    stream->congested |= stream_backlog(stream) >= BACKLOG_LIMIT;
    return !stream->congested;
}

bool stream_write(struct stream *stream, struct slice bytes)
{
    return stream_write_parts(stream, &bytes, 1);
}

void stream_shutdown(struct stream *stream, bool clean)
{
    if (stream->fin_wanted)
        return;
    seal_staged(stream);
    if (clean && stream->secure && !stream->handshaking && !stream->tls_error)
        stream_notify_close(stream);
    stream->fin_wanted = true;
    loop_defer(stream->io->loop, &stream->flush);
}

bool stream_can_splice(const struct stream *from, const struct stream *to)
{
    if (from->secure || to->secure || buffer_length(&from->in) || stream_backlog(to) ||
        to->write_failed || !share_has_room(to->share, RESOURCE_DESCRIPTORS, PIPE_ENDS))
        return false;

    struct pipe *pipe = io_take_pipe(from->io);

    if (pipe)
        io_return_pipe(from->io, pipe);
    return pipe != NULL;
}

struct pipe *stream_splice_in(struct stream *from, size_t most)
{
    struct pipe *pipe = must(io_take_pipe(from->io));
    ssize_t got = splice(from->fd, NULL, pipe->fds[1], NULL, most, SPLICE_F_NONBLOCK);

    if (got > 0) {
        pipe->length = (size_t)got;
        stream_note_read(from, pipe->length, most);
        return pipe;
    }
    /* At TCP's urgent mark splice() reports no bytes, or even the end, and only recv() gets past.
     */
    if (got < 0)
        stream_note_failed_read(from, got);
    io_return_pipe(from->io, pipe);
    return NULL;
}

/* The first `size` bytes of a pipe whose others must never leave. */
static void copy_from_pipe(struct stream *to, struct pipe *pipe, size_t size)
{
    ssize_t got = read(pipe->fds[0], buffer_reserve(&to->out, size), size);

    if (got > 0) {
        buffer_commit(&to->out, (size_t)got);
        share_add(to->share, RESOURCE_MEMORY, (size_t)got);
    }
    io_return_pipe(to->io, pipe);
}

bool stream_splice_out(struct stream *to, struct pipe *pipe, size_t size)
{
    stream_read_promptly(to);
    if (size < pipe->length) {
        copy_from_pipe(to, pipe, size);
    } else {
        to->pipe = pipe;
        share_add(to->share, RESOURCE_DESCRIPTORS, PIPE_ENDS);
        share_add(to->share, RESOURCE_MEMORY, size);
    }
    stream_send(to);
    to->congested |= to->write_event != NULL;
    return !to->congested;
}

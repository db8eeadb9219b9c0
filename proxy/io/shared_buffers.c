#include "proxy/io/shared_buffers.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum { SPARE_CAPACITY_MAX = 4096 };

struct io *io_new(struct loop *loop)
{
    struct io *io = xmalloc(sizeof(*io));

    /* The scratch space takes no memory until it is touched. */
    memset(io, 0, offsetof(struct io, received));
    io->scratch = (struct buffer){0};
    io->loop = loop;
    TAILQ_INIT(&io->closing);
    return io;
}

static void close_pipe(struct pipe *pipe)
{
    close(pipe->fds[0]);
    close(pipe->fds[1]);
    free(pipe);
}

void io_free(struct io *io)
{
    while (io->spare_pipe_count)
        close_pipe(io->spare_pipes[--io->spare_pipe_count]);
    while (io->spare_buffer_count)
        buffer_free(&io->spare_buffers[--io->spare_buffer_count]);
    buffer_free(&io->scratch);
    free(io);
}

struct buffer *io_scratch(struct io *io)
{
    buffer_clear(&io->scratch);
    return &io->scratch;
}

void io_queue(struct share *share, struct buffer *queue, struct slice bytes)
{
    buffer_append(queue, bytes);
    share_add(share, RESOURCE_MEMORY, bytes.length);
}

void io_dequeue(struct share *share, struct buffer *queue, size_t size)
{
    buffer_consume(queue, size);
    share_return(share, RESOURCE_MEMORY, size);
    if (queue->data && buffer_length(queue) == 0)
        buffer_free(queue);
}

void io_discard(struct share *share, struct buffer *queue)
{
    io_dequeue(share, queue, buffer_length(queue));
}

struct buffer *io_with_memory(struct io *io, struct buffer *queue)
{
    if (!queue->data && io->spare_buffer_count)
        *queue = io->spare_buffers[--io->spare_buffer_count];
    return queue;
}

void io_dequeue_to_spare(struct io *io, struct share *share, struct buffer *queue, size_t size)
{
    if (!queue->data || size < buffer_length(queue) || queue->capacity > SPARE_CAPACITY_MAX ||
        io->spare_buffer_count == IO_SPARE_BUFFERS) {
        io_dequeue(share, queue, size);
        return;
    }
    share_return(share, RESOURCE_MEMORY, size);
    buffer_clear(queue);
    io->spare_buffers[io->spare_buffer_count++] = *queue;
    *queue = (struct buffer){0};
}

struct pipe *io_take_pipe(struct io *io)
{
    if (io->spare_pipe_count)
        return io->spare_pipes[--io->spare_pipe_count];

    struct pipe *pipe = xcalloc(1, sizeof(*pipe));

    if (pipe2(pipe->fds, O_NONBLOCK | O_CLOEXEC) != 0) {
        free(pipe);
        return NULL;
    }
    /* The kernel may refuse, and a small pipe is only slower. */
    fcntl(pipe->fds[1], F_SETPIPE_SZ, IO_PIPE_SIZE);
    return pipe;
}

void io_return_pipe(struct io *io, struct pipe *pipe)
{
    if (pipe->length == 0 && io->spare_pipe_count < IO_SPARE_PIPES)
        io->spare_pipes[io->spare_pipe_count++] = pipe;
    else
        close_pipe(pipe);
}

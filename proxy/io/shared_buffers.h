/* What the streams of one loop share: scratch space, spare pipes and buffers, and the streams that
 * are closing.
 */
#pragma once

#include "common/buffer.h"
#include "proxy/io/loop.h"
#include "proxy/io/resource_share.h"

enum {
    IO_READ_SIZE = 128 * 1024,
    IO_RECORD_SIZE = 16384, /* the most plaintext in one TLS record */
    IO_PIPE_SIZE = 1024 * 1024,
    IO_SPARE_PIPES = 4,
    IO_SPARE_BUFFERS = 16,
};

struct pipe {
    int fds[2];
    size_t length; /* of what is in it */
};

struct io {
    struct loop *loop;
    LIST_HEAD(, stream) streams;
    size_t sockets;

    struct pipe *spare_pipes[IO_SPARE_PIPES];
    size_t spare_pipe_count;
    struct buffer spare_buffers[IO_SPARE_BUFFERS];
    size_t spare_buffer_count;

    TAILQ_HEAD(, closing) closing; /* streams that their owners are done with, oldest first */
    size_t flushing_count;

    unsigned step_began_in; /* OpenSSL's state, for the step of a handshake that is running */

    /* Valid until the next read. A record that began in one read may end in the next, and a
     * stream may have two layers of them. */
    char received[IO_READ_SIZE];
    char decrypted[IO_READ_SIZE + 4 * IO_RECORD_SIZE];
    struct buffer scratch; /* for text that is written as soon as it is made */
};

struct io *io_new(struct loop *loop);
void io_free(struct io *io);

/* The scratch buffer, emptied. */
struct buffer *io_scratch(struct io *io);

/* Add to, and take from, a buffer that counts against a share of memory, and holds memory only
 * while in use. */
void io_queue(struct share *share, struct buffer *queue, struct slice bytes);
void io_dequeue(struct share *share, struct buffer *queue, size_t size);
void io_discard(struct share *share, struct buffer *queue);

/* For a queue that fills and empties with each message: the first gives it spare memory if it has
 * none, and the second is io_dequeue(), but keeps the memory for the next. */
struct buffer *io_with_memory(struct io *io, struct buffer *queue);
void io_dequeue_to_spare(struct io *io, struct share *share, struct buffer *queue, size_t size);

/* An empty pipe, or NULL if descriptors have run out. */
struct pipe *io_take_pipe(struct io *io);
/* Whatever is still in it is lost. */
void io_return_pipe(struct io *io, struct pipe *pipe);

/* Waking up costs more than moving the bytes does, so a long one-way transfer is read in larger
 * parts. What is left when it pauses waits for a moment, and nothing in a conversation ever does.
 */
#include "proxy/io/stream_private.h"

#include <stdlib.h>
#include <sys/socket.h>

enum { BULK_AFTER = 4 * 1024 * 1024, BULK_READ = 16000, BULK_WAIT_MS = 5 };

struct bulk {
    struct stream *stream;
    struct timer timer;
    struct task read_on;
};

static void wake_at(const struct stream *stream, int bytes)
{
    setsockopt(stream->fd, SOL_SOCKET, SO_RCVLOWAT, &bytes, sizeof(bytes));
}

static void stop_waiting(struct timer *timer)
{
    struct stream *stream = CONTAINER_OF(timer, struct bulk, timer)->stream;

    timer_stop(timer);
    loop_cancel(stream->io->loop, &stream->bulk->read_on);
    wake_at(stream, 1);
    free(stream->bulk);
    stream->bulk = NULL;
}

/* A part takes several reads, and other streams have their turns between those. */
static void read_on(struct task *task)
{
    stream_read_more(CONTAINER_OF(task, struct bulk, read_on)->stream);
}

void stream_read_on_later(struct stream *stream)
{
    if (stream->bulk)
        loop_defer_slow(stream->io->loop, &stream->bulk->read_on);
}

void stream_note_read(struct stream *stream, size_t size, size_t asked)
{
    if (stream->streak < BULK_AFTER) {
        stream->streak += size;
        return;
    }
    if (size < BULK_READ)
        return;
    if (!stream->bulk) {
        stream->bulk = xmalloc(sizeof(*stream->bulk));
        *stream->bulk = (struct bulk){.stream = stream, .read_on.run = read_on};
        timer_init(&stream->bulk->timer, stream->io->loop, stop_waiting);
        wake_at(stream, STREAM_BULK_PART);
    }
    timer_set(&stream->bulk->timer, BULK_WAIT_MS);
    if (size == asked)
        stream_read_on_later(stream);
}

void stream_read_promptly(struct stream *stream)
{
    stream->streak = 0;
    if (stream->bulk)
        stop_waiting(&stream->bulk->timer);
}

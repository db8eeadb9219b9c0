/* Streams whose own address the machine has lost. TCP would take a quarter of an hour to give up.
 */
#include "proxy/io/stream_private.h"

#include <stdlib.h>

struct address_wait {
    struct stream *stream;
    struct address address;
    struct timer timer;
};

void stream_stop_awaiting_address(struct stream *stream)
{
    if (!stream->address_wait)
        return;
    timer_stop(&stream->address_wait->timer);
    free(stream->address_wait);
    stream->address_wait = NULL;
}

static void on_gone_for_good(struct timer *timer)
{
    static const char error[] = "this machine lost the address that the connection came from";
    struct stream *stream = CONTAINER_OF(timer, struct address_wait, timer)->stream;

    stream_stop_awaiting_address(stream);
    stream_note_end(stream, STREAM_BROKEN, error);
    stream_fail_writes(stream, error);
    if (!stream->closing)
        loop_defer(stream->io->loop, &stream->wake);
}

static struct address own_address(const struct stream *stream)
{
    struct sockaddr_storage name = {0};
    socklen_t size = sizeof(name);

    getsockname(stream->fd, (struct sockaddr *)&name, &size);
    return endpoint_from_sockaddr((struct sockaddr *)&name).address;
}

void stream_address_lost(struct io *io, const struct address *address, int64_t patience_ms)
{
    struct stream *stream;

    LIST_FOREACH (stream, &io->streams, link) {
        struct address own = own_address(stream);

        if (stream->address_wait || !address_equals(&own, address))
            continue;
        stream->address_wait = xmalloc(sizeof(*stream->address_wait));
        *stream->address_wait = (struct address_wait){.stream = stream, .address = own};
        timer_init(&stream->address_wait->timer, io->loop, on_gone_for_good);
        timer_set(&stream->address_wait->timer, patience_ms);
    }
}

void stream_address_returned(struct io *io, const struct address *address)
{
    struct stream *stream;

    LIST_FOREACH (stream, &io->streams, link)
        if (stream->address_wait && address_equals(&stream->address_wait->address, address))
            stream_stop_awaiting_address(stream);
}

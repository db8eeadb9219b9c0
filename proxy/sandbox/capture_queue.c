#include "proxy/sandbox/capture_queue.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/clock.h"

enum { LAST_SEND_WAIT_MS = 2000 };

struct queued_capture {
    struct capture_chunk_head head;
    struct buffer rest;
    struct share *share;
    size_t size;
    STAILQ_ENTRY(queued_capture) link;
};

struct capture_queue {
    int fd;
    struct event writable;
    struct log_hasher hasher;
    STAILQ_HEAD(, queued_capture) captures;
    bool broken;
};

static void remove_first(struct capture_queue *queue)
{
    struct queued_capture *capture = STAILQ_FIRST(&queue->captures);

    STAILQ_REMOVE_HEAD(&queue->captures, link);
    share_return(capture->share, RESOURCE_CAPTURES, capture->size);
    buffer_free(&capture->rest);
    free(capture);
}

/* False if some remain, and the socket is full. */
static bool send_captures(struct capture_queue *queue)
{
    for (struct queued_capture *capture; (capture = STAILQ_FIRST(&queue->captures));) {
        struct slice chunk = slice_take(buffer_slice(&capture->rest), CAPTURE_CHUNK_MAX);
        struct iovec parts[] = {{&capture->head, sizeof(capture->head)},
                                {(void *)chunk.data, chunk.length}};
        struct msghdr message = {.msg_iov = parts, .msg_iovlen = COUNT_OF(parts)};

        capture->head.last = chunk.length == buffer_length(&capture->rest);
        if (sendmsg(queue->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0) {
            if (errno == EAGAIN || errno == EINTR || errno == ENOBUFS || errno == ENOMEM)
                return false;
            queue->broken = true;
        }
        buffer_consume(&capture->rest, chunk.length);
        if (capture->head.last || queue->broken)
            remove_first(queue);
    }
    return true;
}

static void on_writable(evutil_socket_t fd, short what, void *argument)
{
    struct capture_queue *queue = argument;

    (void)fd, (void)what;
    if (!send_captures(queue))
        event_add(&queue->writable, NULL);
}

bool capture_queue_add(struct capture_queue *queue, struct share *share, struct buffer *file,
                       struct log_hash *hash)
{
    size_t size = buffer_length(file);

    if (!queue || queue->broken || size > CAPTURE_FILE_MAX ||
        !share_take(share, RESOURCE_CAPTURES, size))
        return false;

    struct queued_capture *capture = xcalloc(1, sizeof(*capture));
    bool was_empty = STAILQ_EMPTY(&queue->captures);

    log_hash_line(&queue->hasher, buffer_slice(file), hash);
    memcpy(capture->head.sandbox, share->name, sizeof(capture->head.sandbox));
    capture->head.hash = *hash;
    capture->share = share;
    capture->size = size;
    buffer_move(&capture->rest, file, size);
    STAILQ_INSERT_TAIL(&queue->captures, capture, link);
    if (was_empty)
        on_writable(queue->fd, EV_WRITE, queue);
    return !queue->broken;
}

struct capture_queue *capture_queue_new(struct loop *loop, int fd)
{
    struct capture_queue *queue = xcalloc(1, sizeof(*queue));

    queue->fd = fd;
    STAILQ_INIT(&queue->captures);
    event_assign(&queue->writable, loop_base(loop), fd, EV_WRITE, on_writable, queue);
    return queue;
}

void capture_queue_free(struct capture_queue *queue)
{
    if (!queue)
        return;

    struct pollfd room = {.fd = queue->fd, .events = POLLOUT};
    int64_t deadline_ms = clock_steady_ms() + LAST_SEND_WAIT_MS;

    while (!send_captures(queue) && clock_steady_ms() < deadline_ms)
        poll(&room, 1, LAST_SEND_WAIT_MS / 10);
    while (!STAILQ_EMPTY(&queue->captures))
        remove_first(queue);
    event_del(&queue->writable);
    log_hasher_free(&queue->hasher);
    close(queue->fd);
    free(queue);
}

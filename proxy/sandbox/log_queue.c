#include "proxy/sandbox/log_queue.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "log/batch.h"
#include "log/mergeable.h"
#include "proxy/sandbox/log_throttle.h"
#include "proxy/sandbox/shares.h"

enum {
    LAZY_MS = 5,       /* after the last record */
    BUSY_LAZY_MS = 50, /* after the first, if they keep coming: each batch wakes the supervisor */
    RECEIPT_WAIT_MS = 10000,
    LAST_SEND_WAIT_MS = 2000,
};

/* A run of one sandbox's records in a batch. */
struct charge {
    struct share *share;
    size_t size;
};

struct batch {
    struct buffer records;
    struct charge *charges;
    size_t charge_count, charge_capacity;
    uint64_t ticket;
    TAILQ_ENTRY(batch) link;
};

struct log_queue {
    struct loop *loop;
    int fd;
    struct share_table *shares;
    struct log_throttle throttle;
    struct event readable, writable;
    struct task send, settle;
    struct timer lazy, patience;

    TAILQ_HEAD(batches, batch) batches; /* never empty; records are added to the last */
    int64_t oldest_ms;                  /* when the first record that waits came */
    uint64_t lost;                      /* records dropped here, and not reported yet */
    bool blocked;                       /* the socket is full */
    bool unavailable;                   /* says the supervisor */
    bool silent;                        /* it is gone, or has not answered in time */

    uint64_t issued, written;    /* tickets */
    uint64_t void_from, void_to; /* among these, some will never be written */
    struct log_queue_waits waits;
};

static struct batch *add_batch(struct log_queue *log_queue)
{
    struct batch *batch = xcalloc(1, sizeof(*batch));

    TAILQ_INSERT_TAIL(&log_queue->batches, batch, link);
    return batch;
}

static void add_charge(struct batch *batch, struct share *share, size_t size)
{
    if (!batch->charge_count || batch->charges[batch->charge_count - 1].share != share) {
        if (batch->charge_count == batch->charge_capacity) {
            batch->charge_capacity = 2 * batch->charge_capacity + 4;
            batch->charges =
                xreallocarray(batch->charges, batch->charge_capacity, sizeof(*batch->charges));
        }
        batch->charges[batch->charge_count++] = (struct charge){share, 0};
    }
    batch->charges[batch->charge_count - 1].size += size;
    share_add(share, RESOURCE_LOG_QUEUE, size);
}

static void return_charges(struct batch *batch)
{
    for (size_t i = 0; i < batch->charge_count; i++)
        share_return(batch->charges[i].share, RESOURCE_LOG_QUEUE, batch->charges[i].size);
    batch->charge_count = 0;
}

static void remove_batch(struct log_queue *log_queue, struct batch *batch)
{
    TAILQ_REMOVE(&log_queue->batches, batch, link);
    return_charges(batch);
    free(batch->charges);
    buffer_free(&batch->records);
    free(batch);
}

static void void_tickets(struct log_queue *log_queue, uint64_t from, uint64_t to)
{
    if (log_queue->void_to == 0 || from < log_queue->void_from)
        log_queue->void_from = from;
    if (to > log_queue->void_to)
        log_queue->void_to = to;
}

static bool is_void(const struct log_queue *log_queue, uint64_t ticket)
{
    return ticket >= log_queue->void_from && ticket <= log_queue->void_to;
}

bool log_queue_is_written(const struct log_queue *log_queue, uint64_t ticket)
{
    return ticket <= log_queue->written && !is_void(log_queue, ticket);
}

bool log_queue_is_available(const struct log_queue *log_queue)
{
    return !log_queue->unavailable && !log_queue->silent;
}

static bool is_settled(const struct log_queue *log_queue, uint64_t ticket)
{
    return ticket <= log_queue->written || is_void(log_queue, ticket) ||
           !log_queue_is_available(log_queue);
}

/* Waits are in the order of their tickets. A callback may cancel any of them, or add one. */
static void settle(struct task *task)
{
    struct log_queue *log_queue = CONTAINER_OF(task, struct log_queue, settle);
    struct log_queue_wait *wait;

    while ((wait = TAILQ_FIRST(&log_queue->waits)) && is_settled(log_queue, wait->ticket)) {
        log_queue_cancel(log_queue, wait);
        wait->done(wait, log_queue_is_written(log_queue, wait->ticket));
    }
}

static void give_up(struct log_queue *log_queue)
{
    log_queue->silent = true;
    loop_defer(log_queue->loop, &log_queue->settle);
}

static void patience_ended(struct timer *timer)
{
    struct log_queue *log_queue = CONTAINER_OF(timer, struct log_queue, patience);

    if (!TAILQ_EMPTY(&log_queue->waits))
        give_up(log_queue);
}

static void receipt_arrived(evutil_socket_t fd, short what, void *argument)
{
    struct log_queue *log_queue = argument;
    union {
        struct log_receipt receipt;
        struct log_pace pace;
    } message = {0};
    ssize_t got = recv(fd, &message, sizeof(message), MSG_DONTWAIT);
    const struct log_receipt receipt = message.receipt;

    (void)what;
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (got == sizeof(message.pace)) {
        log_throttle_pace(&log_queue->throttle,
                          shares_named(log_queue->shares, slice_of(message.pace.sandbox)),
                          message.pace.delay_ms);
        return;
    }
    if (got != sizeof(receipt)) {
        event_del(&log_queue->readable);
        give_up(log_queue);
        return;
    }
    if (receipt.dropped > log_queue->written)
        void_tickets(log_queue, log_queue->written + 1, receipt.dropped);
    if (receipt.written > log_queue->written) /* a new supervisor starts from 0 */
        log_queue->written = receipt.written;
    log_queue->unavailable = receipt.condition != LOG_AVAILABLE;
    log_queue->silent = false;
    timer_set(&log_queue->patience, RECEIPT_WAIT_MS);
    loop_defer(log_queue->loop, &log_queue->settle);
}

static bool send_batch(struct log_queue *log_queue, const struct batch *batch)
{
    struct slice records = buffer_slice(&batch->records);
    struct log_batch_head head = {batch->ticket, log_queue->lost};
    struct iovec parts[] = {{&head, sizeof(head)}, {(void *)records.data, records.length}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = COUNT_OF(parts)};

    if (TEMP_FAILURE_RETRY(sendmsg(log_queue->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL)) < 0)
        return false;
    log_queue->lost = 0;
    return true;
}

/* False, with errno, if some remain. */
static bool send_batches(struct log_queue *log_queue)
{
    struct batch *batch = TAILQ_FIRST(&log_queue->batches);

    while (buffer_length(&batch->records)) {
        struct batch *next = TAILQ_NEXT(batch, link);

        if (!send_batch(log_queue, batch))
            return false;
        if (next) {
            remove_batch(log_queue, batch);
            batch = next;
        } else {
            buffer_clear(&batch->records);
            return_charges(batch);
            batch->ticket = 0;
        }
    }
    return true;
}

static void send_queued(struct log_queue *log_queue)
{
    log_queue->blocked = !send_batches(log_queue);
    if (!log_queue->blocked)
        return;
    if (errno == EAGAIN || errno == ENOBUFS || errno == ENOMEM)
        event_add(&log_queue->writable, NULL);
    else
        give_up(log_queue);
}

void log_queue_flush(struct log_queue *log_queue)
{
    log_throttle_emit_counts(&log_queue->throttle);
    send_queued(log_queue);
}

static void became_writable(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    send_queued(argument);
}

static void send_at_end_of_turn(struct task *task)
{
    struct log_queue *log_queue = CONTAINER_OF(task, struct log_queue, send);

    if (!log_queue->blocked)
        send_queued(log_queue);
}

static void lazy_time_came(struct timer *timer)
{
    send_at_end_of_turn(&CONTAINER_OF(timer, struct log_queue, lazy)->send);
}

/* Returns the batch that took the record. */
static struct batch *enqueue(struct log_queue *log_queue, struct share *share,
                             const struct record *record)
{
    struct batch *batch = TAILQ_LAST(&log_queue->batches, batches);

    if (sizeof(struct log_batch_head) + buffer_length(&batch->records) + LOG_PACKED_MAX >
        LOG_BATCH_MAX) {
        batch = add_batch(log_queue);
        loop_defer(log_queue->loop, &log_queue->send);
    }

    size_t before = buffer_length(&batch->records);

    log_batch_pack(record, &batch->records);
    add_charge(batch, share, buffer_length(&batch->records) - before);
    return batch;
}

void log_queue_emit(struct log_queue *log_queue, const struct record *record)
{
    struct share *share = shares_named(log_queue->shares, record->sandbox);
    int64_t now_ms = loop_now_ms(log_queue->loop);

    if (buffer_length(&TAILQ_FIRST(&log_queue->batches)->records) == 0)
        log_queue->oldest_ms = now_ms;
    if (now_ms - log_queue->oldest_ms < BUSY_LAZY_MS)
        timer_set(&log_queue->lazy, LAZY_MS);
    else
        loop_defer(log_queue->loop, &log_queue->send);
    if (record_is_mergeable(record) && !record->count &&
        !share_has_room(share, RESOURCE_LOG_QUEUE, 0)) {
        share_note_shortage(share, RESOURCE_LOG_QUEUE);
        log_throttle_count(&log_queue->throttle, share, record);
    } else {
        enqueue(log_queue, share, record);
    }
}

uint64_t log_queue_emit_ahead(struct log_queue *log_queue, const struct record *record)
{
    struct share *share = shares_named(log_queue->shares, record->sandbox);
    uint64_t ticket = ++log_queue->issued;

    /* Nothing is held back for room while the log is down, and nothing will leave. */
    if (log_queue_is_available(log_queue) || share_has_room(share, RESOURCE_LOG_QUEUE, 0)) {
        enqueue(log_queue, share, record)->ticket = ticket;
    } else {
        log_queue->lost += record_weight(record);
        void_tickets(log_queue, ticket, ticket);
    }
    loop_defer(log_queue->loop, &log_queue->send);
    return ticket;
}

void log_queue_await(struct log_queue *log_queue, uint64_t ticket, struct log_queue_wait *wait)
{
    log_queue_cancel(log_queue, wait);
    if (TAILQ_EMPTY(&log_queue->waits))
        timer_set(&log_queue->patience, RECEIPT_WAIT_MS);
    wait->ticket = ticket;
    wait->list = &log_queue->waits;

    struct log_queue_wait *before = TAILQ_LAST(&log_queue->waits, log_queue_waits);

    while (before && before->ticket > ticket)
        before = TAILQ_PREV(before, log_queue_waits, link);
    if (before)
        TAILQ_INSERT_AFTER(&log_queue->waits, before, wait, link);
    else
        TAILQ_INSERT_HEAD(&log_queue->waits, wait, link);
    if (is_settled(log_queue, ticket))
        loop_defer(log_queue->loop, &log_queue->settle);
}

bool log_queue_has_room(const struct log_queue *log_queue, const struct share *share)
{
    return share_has_room(share, RESOURCE_LOG_QUEUE, 0) &&
           (LIST_EMPTY(&log_queue->throttle.all) ||
            !log_throttle_holds(&log_queue->throttle, share));
}

void log_queue_await_room(struct log_queue *log_queue, struct share *share,
                          struct log_queue_wait *wait)
{
    log_queue_cancel(log_queue, wait);
    if (!share_has_room(share, RESOURCE_LOG_QUEUE, 0))
        share_note_shortage(share, RESOURCE_LOG_QUEUE);
    wait->list = log_throttle_waits(&log_queue->throttle, share);
    TAILQ_INSERT_TAIL(wait->list, wait, link);
}

void log_queue_cancel(struct log_queue *log_queue, struct log_queue_wait *wait)
{
    (void)log_queue;
    if (wait->list)
        TAILQ_REMOVE(wait->list, wait, link);
    wait->list = NULL;
}

struct log_queue *log_queue_new(struct loop *loop, int fd, struct share_table *shares)
{
    struct log_queue *log_queue = xcalloc(1, sizeof(*log_queue));

    log_queue->loop = loop;
    log_queue->fd = fd;
    log_queue->shares = shares;
    log_throttle_init(&log_queue->throttle, log_queue, loop);
    log_queue->send.run = send_at_end_of_turn;
    log_queue->settle.run = settle;
    TAILQ_INIT(&log_queue->batches);
    TAILQ_INIT(&log_queue->waits);
    add_batch(log_queue);
    timer_init(&log_queue->lazy, loop, lazy_time_came);
    timer_init(&log_queue->patience, loop, patience_ended);
    event_assign(&log_queue->readable, loop_base(loop), fd, EV_READ | EV_PERSIST, receipt_arrived,
                 log_queue);
    event_assign(&log_queue->writable, loop_base(loop), fd, EV_WRITE, became_writable, log_queue);
    event_add(&log_queue->readable, NULL);
    return log_queue;
}

void log_queue_free(struct log_queue *log_queue)
{
    struct pollfd room = {.fd = log_queue->fd, .events = POLLOUT};

    log_throttle_emit_counts(&log_queue->throttle);
    log_throttle_free(&log_queue->throttle);
    while (!send_batches(log_queue) && errno == EAGAIN && poll(&room, 1, LAST_SEND_WAIT_MS) > 0)
        continue;
    event_del(&log_queue->readable);
    event_del(&log_queue->writable);
    loop_cancel(log_queue->loop, &log_queue->send);
    loop_cancel(log_queue->loop, &log_queue->settle);
    timer_stop(&log_queue->lazy);
    timer_stop(&log_queue->patience);
    for (struct batch *batch = TAILQ_FIRST(&log_queue->batches), *next; batch; batch = next) {
        next = TAILQ_NEXT(batch, link);
        remove_batch(log_queue, batch);
    }
    close(log_queue->fd);
    free(log_queue);
}

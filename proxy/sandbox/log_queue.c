#include "proxy/sandbox/log_queue.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "log/batch.h"

enum {
    LAZY_MS = 5,       /* after the last record */
    BUSY_LAZY_MS = 50, /* after the first, if they keep coming: each batch wakes the supervisor */
    RECEIPT_WAIT_MS = 10000,
    BACKLOG_MAX = 64, /* batches, which is 4 MiB */
    LAST_SEND_WAIT_MS = 2000,
};

struct batch {
    struct buffer records;
    uint64_t ticket;
    TAILQ_ENTRY(batch) link;
};

struct audit {
    struct loop *loop;
    int fd;
    struct event readable, writable;
    struct task send, settle;
    struct timer lazy, patience;

    TAILQ_HEAD(batches, batch) batches; /* never empty; records are added to the last */
    size_t batch_count;
    int64_t oldest_ms; /* when the first record that waits came */
    uint64_t lost;     /* records dropped here, and not reported yet */
    bool blocked;      /* the socket is full */
    bool unavailable;  /* says the supervisor */
    bool silent;       /* it is gone, or has not answered in time */

    uint64_t issued, written;    /* tickets */
    uint64_t void_from, void_to; /* among these, some will never be written */
    TAILQ_HEAD(waits, audit_wait) waits;
};

static struct batch *add_batch(struct audit *audit)
{
    struct batch *batch = xcalloc(1, sizeof(*batch));

    TAILQ_INSERT_TAIL(&audit->batches, batch, link);
    audit->batch_count++;
    return batch;
}

static void remove_batch(struct audit *audit, struct batch *batch)
{
    TAILQ_REMOVE(&audit->batches, batch, link);
    audit->batch_count--;
    buffer_free(&batch->records);
    free(batch);
}

static void void_tickets(struct audit *audit, uint64_t from, uint64_t to)
{
    if (audit->void_to == 0 || from < audit->void_from)
        audit->void_from = from;
    if (to > audit->void_to)
        audit->void_to = to;
}

static bool is_void(const struct audit *audit, uint64_t ticket)
{
    return ticket >= audit->void_from && ticket <= audit->void_to;
}

bool audit_is_written(const struct audit *audit, uint64_t ticket)
{
    return ticket <= audit->written && !is_void(audit, ticket);
}

bool audit_is_available(const struct audit *audit)
{
    return !audit->unavailable && !audit->silent && audit->batch_count < BACKLOG_MAX;
}

static bool is_settled(const struct audit *audit, uint64_t ticket)
{
    return ticket <= audit->written || is_void(audit, ticket) || !audit_is_available(audit);
}

/* Waits are in the order of their tickets. A callback may cancel any of them, or add one. */
static void settle(struct task *task)
{
    struct audit *audit = CONTAINER_OF(task, struct audit, settle);
    struct audit_wait *wait;

    while ((wait = TAILQ_FIRST(&audit->waits)) && is_settled(audit, wait->ticket)) {
        audit_cancel(audit, wait);
        wait->done(wait, audit_is_written(audit, wait->ticket));
    }
}

static void give_up(struct audit *audit)
{
    audit->silent = true;
    loop_defer(audit->loop, &audit->settle);
}

static void patience_ended(struct timer *timer)
{
    struct audit *audit = CONTAINER_OF(timer, struct audit, patience);

    if (!TAILQ_EMPTY(&audit->waits))
        give_up(audit);
}

static void receipt_arrived(evutil_socket_t fd, short what, void *argument)
{
    struct audit *audit = argument;
    struct log_receipt receipt;
    ssize_t got = recv(fd, &receipt, sizeof(receipt), MSG_DONTWAIT);

    (void)what;
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (got != sizeof(receipt)) {
        event_del(&audit->readable);
        give_up(audit);
        return;
    }
    if (receipt.dropped > audit->written)
        void_tickets(audit, audit->written + 1, receipt.dropped);
    audit->written = receipt.written;
    audit->unavailable = receipt.condition != LOG_AVAILABLE;
    audit->silent = false;
    timer_set(&audit->patience, RECEIPT_WAIT_MS);
    loop_defer(audit->loop, &audit->settle);
}

static bool send_batch(struct audit *audit, const struct batch *batch)
{
    struct slice records = buffer_slice(&batch->records);
    struct log_batch_head head = {batch->ticket, audit->lost};
    struct iovec parts[] = {{&head, sizeof(head)}, {(void *)records.data, records.length}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = COUNT_OF(parts)};

    if (TEMP_FAILURE_RETRY(sendmsg(audit->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL)) < 0)
        return false;
    audit->lost = 0;
    return true;
}

/* False, with errno, if some remain. */
static bool send_batches(struct audit *audit)
{
    struct batch *batch = TAILQ_FIRST(&audit->batches);

    while (buffer_length(&batch->records)) {
        struct batch *next = TAILQ_NEXT(batch, link);

        if (!send_batch(audit, batch))
            return false;
        if (next) {
            remove_batch(audit, batch);
            batch = next;
        } else {
            buffer_clear(&batch->records);
            batch->ticket = 0;
        }
    }
    return true;
}

void audit_flush(struct audit *audit)
{
    audit->blocked = !send_batches(audit);
    if (!audit->blocked)
        return;
    if (errno == EAGAIN || errno == ENOBUFS || errno == ENOMEM)
        event_add(&audit->writable, NULL);
    else
        give_up(audit);
}

static void became_writable(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    audit_flush(argument);
}

static void send_at_end_of_turn(struct task *task)
{
    struct audit *audit = CONTAINER_OF(task, struct audit, send);

    if (!audit->blocked)
        audit_flush(audit);
}

static void lazy_time_came(struct timer *timer)
{
    send_at_end_of_turn(&CONTAINER_OF(timer, struct audit, lazy)->send);
}

/* Returns the batch that took the record, or NULL if there is no room. */
static struct batch *enqueue(struct audit *audit, const struct record *record)
{
    struct batch *batch = TAILQ_LAST(&audit->batches, batches);

    if (sizeof(struct log_batch_head) + buffer_length(&batch->records) + LOG_PACKED_MAX >
        LOG_BATCH_MAX) {
        if (audit->batch_count == BACKLOG_MAX) {
            audit->lost += record_weight(record);
            return NULL;
        }
        batch = add_batch(audit);
        loop_defer(audit->loop, &audit->send);
    }
    log_batch_pack(record, &batch->records);
    return batch;
}

void audit_emit(struct audit *audit, const struct record *record)
{
    int64_t now_ms = loop_now_ms(audit->loop);

    if (buffer_length(&TAILQ_FIRST(&audit->batches)->records) == 0)
        audit->oldest_ms = now_ms;
    if (now_ms - audit->oldest_ms < BUSY_LAZY_MS)
        timer_set(&audit->lazy, LAZY_MS);
    else
        loop_defer(audit->loop, &audit->send);
    enqueue(audit, record);
}

uint64_t audit_emit_ahead(struct audit *audit, const struct record *record)
{
    struct batch *batch = enqueue(audit, record);
    uint64_t ticket = ++audit->issued;

    if (batch)
        batch->ticket = ticket;
    else
        void_tickets(audit, ticket, ticket);
    loop_defer(audit->loop, &audit->send);
    return ticket;
}

void audit_await(struct audit *audit, uint64_t ticket, struct audit_wait *wait)
{
    audit_cancel(audit, wait);
    if (TAILQ_EMPTY(&audit->waits))
        timer_set(&audit->patience, RECEIPT_WAIT_MS);
    wait->ticket = ticket;
    wait->waiting = true;

    struct audit_wait *before = TAILQ_LAST(&audit->waits, waits);

    while (before && before->ticket > ticket)
        before = TAILQ_PREV(before, waits, link);
    if (before)
        TAILQ_INSERT_AFTER(&audit->waits, before, wait, link);
    else
        TAILQ_INSERT_HEAD(&audit->waits, wait, link);
    if (is_settled(audit, ticket))
        loop_defer(audit->loop, &audit->settle);
}

void audit_cancel(struct audit *audit, struct audit_wait *wait)
{
    if (wait->waiting)
        TAILQ_REMOVE(&audit->waits, wait, link);
    wait->waiting = false;
}

struct audit *audit_new(struct loop *loop, int fd)
{
    struct audit *audit = xcalloc(1, sizeof(*audit));

    audit->loop = loop;
    audit->fd = fd;
    audit->send.run = send_at_end_of_turn;
    audit->settle.run = settle;
    TAILQ_INIT(&audit->batches);
    TAILQ_INIT(&audit->waits);
    add_batch(audit);
    timer_init(&audit->lazy, loop, lazy_time_came);
    timer_init(&audit->patience, loop, patience_ended);
    event_assign(&audit->readable, loop_base(loop), fd, EV_READ | EV_PERSIST, receipt_arrived,
                 audit);
    event_assign(&audit->writable, loop_base(loop), fd, EV_WRITE, became_writable, audit);
    event_add(&audit->readable, NULL);
    return audit;
}

void audit_free(struct audit *audit)
{
    struct pollfd room = {.fd = audit->fd, .events = POLLOUT};

    while (!send_batches(audit) && errno == EAGAIN && poll(&room, 1, LAST_SEND_WAIT_MS) > 0)
        continue;
    event_del(&audit->readable);
    event_del(&audit->writable);
    loop_cancel(audit->loop, &audit->send);
    loop_cancel(audit->loop, &audit->settle);
    timer_stop(&audit->lazy);
    timer_stop(&audit->patience);
    for (struct batch *batch = TAILQ_FIRST(&audit->batches), *next; batch; batch = next) {
        next = TAILQ_NEXT(batch, link);
        remove_batch(audit, batch);
    }
    close(audit->fd);
    free(audit);
}

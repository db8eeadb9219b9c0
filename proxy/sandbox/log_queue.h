/* A worker's way to the audit log. Records go in batches to the supervisor, which alone writes
 * the file, so the process that parses traffic can add to the log and do nothing else to it. */
#pragma once

#include "log/record.h"
#include "proxy/io/loop.h"
#include "proxy/io/resource_share.h"

struct log_queue;

TAILQ_HEAD(log_queue_waits, log_queue_wait);

/* Embedded, zeroed, in whoever must not go on until a record is written. */
struct log_queue_wait {
    void (*done)(struct log_queue_wait *wait, bool written);

    /* The queue's own. */
    uint64_t ticket;
    struct log_queue_waits *list; /* NULL unless it is waiting */
    TAILQ_ENTRY(log_queue_wait) link;
};

/* Takes over `fd`, a SOCK_SEQPACKET socket to the supervisor. */
struct log_queue *log_queue_new(struct loop *loop, int fd, struct share_table *shares);
/* Sends what is queued first. */
void log_queue_free(struct log_queue *log_queue);

/* Queues a copy of the record, to be sent within a few milliseconds. Beyond its sandbox's share, a
 * mergeable one is counted instead. Any other is always taken: work that was given room to begin
 * has room for its records. */
void log_queue_emit(struct log_queue *log_queue, const struct record *record);

/* Sends what is queued now, for a caller about to tell the supervisor that a change is complete. */
void log_queue_flush(struct log_queue *log_queue);

/* Like log_queue_emit(), but sent at the end of this turn and acknowledged. Returns its ticket,
 * never 0. */
uint64_t log_queue_emit_ahead(struct log_queue *log_queue, const struct record *record);

/* True if the record of that ticket is known to be written (or counted as a gap, if the settings
 * allow gaps). */
bool log_queue_is_written(const struct log_queue *log_queue, uint64_t ticket);

/* Calls wait->done once, within a bounded time, and never from inside this call. */
void log_queue_await(struct log_queue *log_queue, uint64_t ticket, struct log_queue_wait *wait);

/* Whether the sandbox may begin a request or a connection now, given its shares of the queue and of
 * the history. If not, log_queue_await_room() calls wait->done once, never from inside the call:
 * with true when its turn has come, or with false if the log cannot be written. */
bool log_queue_has_room(const struct log_queue *log_queue, const struct share *share);
void log_queue_await_room(struct log_queue *log_queue, struct share *share,
                          struct log_queue_wait *wait);

/* Ends either wait. Harmless if it is not waiting. */
void log_queue_cancel(struct log_queue *log_queue, struct log_queue_wait *wait);

/* False while the log cannot be written, when new traffic must be refused. */
bool log_queue_is_available(const struct log_queue *log_queue);

/* A worker's way to the audit log. Records go in batches to the supervisor, which alone writes
 * the file, so the process that parses traffic can add to the log and do nothing else to it. */
#pragma once

#include "log/record.h"
#include "proxy/io/loop.h"

struct log_queue;

/* Embedded, zeroed, in whoever must not go on until a record is written. */
struct log_queue_wait {
    void (*done)(struct log_queue_wait *wait, bool written);

    /* The audit's own. */
    uint64_t ticket;
    bool waiting;
    TAILQ_ENTRY(log_queue_wait) link;
};

/* Takes over `fd`, a SOCK_SEQPACKET socket to the supervisor. */
struct log_queue *log_queue_new(struct loop *loop, int fd);
/* Sends what is queued first. */
void log_queue_free(struct log_queue *log_queue);

/* Queues a copy of the record, to be sent within a few milliseconds. */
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
/* Harmless if it is not waiting. */
void log_queue_cancel(struct log_queue *log_queue, struct log_queue_wait *wait);

/* False while the log cannot be written, when new traffic must be refused. */
bool log_queue_is_available(const struct log_queue *log_queue);

/* A worker's way to the audit log. Records go in batches to the supervisor, which alone writes
 * the file, so the process that parses traffic can add to the log and do nothing else to it. */
#pragma once

#include "log/record.h"
#include "proxy/io/loop.h"

struct audit;

/* Embedded, zeroed, in whoever must not go on until a record is written. */
struct audit_wait {
    void (*done)(struct audit_wait *wait, bool written);

    /* The audit's own. */
    uint64_t ticket;
    bool waiting;
    TAILQ_ENTRY(audit_wait) link;
};

/* Takes over `fd`, a SOCK_SEQPACKET socket to the supervisor. */
struct audit *audit_new(struct loop *loop, int fd);
/* Sends what is queued first. */
void audit_free(struct audit *audit);

/* Queues a copy of the record, to be sent within a few milliseconds. */
void audit_emit(struct audit *audit, const struct record *record);

/* Sends what is queued now, for a caller about to tell the supervisor that a change is complete. */
void audit_flush(struct audit *audit);

/* Like audit_emit(), but sent at the end of this turn and acknowledged. Returns its ticket,
 * never 0. */
uint64_t audit_emit_ahead(struct audit *audit, const struct record *record);

/* True if the record of that ticket is known to be written (or counted as a gap, if the settings
 * allow gaps). */
bool audit_is_written(const struct audit *audit, uint64_t ticket);

/* Calls wait->done once, within a bounded time, and never from inside this call. */
void audit_await(struct audit *audit, uint64_t ticket, struct audit_wait *wait);
/* Harmless if it is not waiting. */
void audit_cancel(struct audit *audit, struct audit_wait *wait);

/* False while the log cannot be written, when new traffic must be refused. */
bool audit_is_available(const struct audit *audit);

/* The workers' sockets to the log: batches of records come in, and receipts go back. */
#pragma once

#include <sys/queue.h>

#include "log/batch.h"
#include "proxy/io/loop.h"

/* Set the first three members and zero the rest. */
struct feeds {
    struct loop *loop;
    /* Returns false if the record is lost, and traffic that waits for it must be refused. */
    bool (*take)(struct feeds *feeds, const struct record *record);
    /* `lost` counts what the worker had to drop. One whose batch is malformed is cut off. */
    void (*batch_ended)(struct feeds *feeds, uint64_t lost, bool malformed);

    LIST_HEAD(, feed) all;
    bool paused;
    char batch[LOG_BATCH_MAX];
};

/* Takes over `fd`, and closes it after the last record of a worker that is gone. */
void feeds_add(struct feeds *feeds, int fd);
void feeds_close(struct feeds *feeds);

/* While they are paused, only feeds_drain() takes anything. */
void feeds_pause(struct feeds *feeds, bool paused);

/* Takes now what the workers have sent. */
void feeds_drain(struct feeds *feeds);

/* Tells each worker how the log is, and if `written`, that all that was taken is in it. */
void feeds_tell(struct feeds *feeds, enum log_condition condition, bool written);

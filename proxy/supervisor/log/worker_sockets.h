/* The workers' sockets to the log: batches of records come in, and receipts go back. */
#pragma once

#include <jansson.h>
#include <sys/queue.h>

#include "log/batch.h"
#include "proxy/io/loop.h"

/* Set the first three members and zero the rest. */
struct worker_sockets {
    struct loop *loop;
    /* Returns false if the record is lost, and traffic that waits for it must be refused. */
    bool (*take)(struct worker_sockets *worker_sockets, const struct record *record);
    /* `lost` counts what the worker had to drop. One whose batch is malformed is cut off. */
    void (*batch_ended)(struct worker_sockets *worker_sockets, uint64_t lost, bool malformed);

    LIST_HEAD(, worker_socket) all;
    struct worker_socket *sender; /* of the record that is being taken */
    bool paused;
    char batch[LOG_BATCH_MAX];
};

/* Takes over `fd`, and closes it after the last record of a worker that is gone. `layout` is NULL,
 * or the log_batch_layout() of the worker's release. */
void worker_sockets_add(struct worker_sockets *worker_sockets, int fd, json_t *layout);
/* Stops at the first false, and returns it. */
bool worker_sockets_each(const struct worker_sockets *worker_sockets,
                         bool (*visit)(void *context, int fd, json_t *layout), void *context);
void worker_sockets_close(struct worker_sockets *worker_sockets);

/* While they are paused, only worker_sockets_drain() takes anything. */
void worker_sockets_pause(struct worker_sockets *worker_sockets, bool paused);

/* Takes now what the workers have sent. */
void worker_sockets_drain(struct worker_sockets *worker_sockets);

/* From `take`: tells the worker that sent the record to hold back that sandbox. */
void worker_sockets_pace(struct worker_sockets *worker_sockets, struct slice sandbox,
                         int64_t delay_ms);

/* Tells each worker how the log is, and if `written`, that all that was taken is in it. */
void worker_sockets_tell(struct worker_sockets *worker_sockets, enum log_condition condition,
                         bool written);

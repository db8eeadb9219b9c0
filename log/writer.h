/* The one writer of the audit log: its lock, its queue of lines, rotation and retention. Once open,
 * it never waits. */
#pragma once

#include "common/store/state.h"
#include "log/destination.h"
#include "log/losses.h"
#include "log/record.h"
#include "log/settings.h"

enum { LOG_QUEUE_MAX = 4 * 1024 * 1024 };

struct log_writer;

/* Takes the lock and continues the chain. With `settings` NULL it is a guest: it writes where the
 * last daemon did, and neither rotates nor removes a file. Both arguments must outlive the writer.
 * If the lock stays taken, errno is EWOULDBLOCK. */
struct log_writer *log_writer_open(const struct state *state, const struct log_settings *settings,
                                   struct diag *diag);
/* The same while the writer whose `lock` this is, which it takes over, may yet go on. The new one
 * is on hold. */
struct log_writer *log_writer_inherit(const struct state *state,
                                      const struct log_settings *settings, int lock,
                                      struct diag *diag);
/* A writer on hold only queues: it changes no file. Going on hold notes where the chain ends. */
void log_writer_hold(struct log_writer *writer, bool held);
int log_writer_lock_fd(const struct log_writer *writer);
/* Lines that are still queued are lost. Harmless on NULL. */
void log_writer_close(struct log_writer *writer);

/* Queues the record. False if LOG_QUEUE_MAX bytes are queued already. */
bool log_writer_add(struct log_writer *writer, const struct record *record);
/* Queues an EVENT_DAEMON record of this kind, even then. */
void log_writer_remark(struct log_writer *writer, const char *kind, uint64_t count,
                       const char *format, ...) PRINTF_LIKE(4, 5);
size_t log_writer_queued(const struct log_writer *writer);

/* Hands the queue to the kernel, and rotates a file that is then full. What could not be written
 * stays queued, and a file still ends in a whole line. */
enum log_flush log_writer_flush(struct log_writer *writer, struct diag *diag);
int log_writer_fd(const struct log_writer *writer);
bool log_writer_is_stream(const struct log_writer *writer);

/* What its remarks, and those of earlier writers, tell of, until retention has removed them all. */
const struct log_losses *log_writer_losses(const struct log_writer *writer);

/* Opens the file by its name again, if that now means another. */
bool log_writer_reopen(struct log_writer *writer, struct diag *diag);

/* Follows a file that someone has deleted, replaced or cut. Cheap enough for each batch. */
void log_writer_check(struct log_writer *writer);
/* Applies the retention settings. It may queue remarks. */
void log_writer_tidy(struct log_writer *writer);
/* Gives the settings' group its access again, as log/sharing.h says. */
bool log_writer_share(const struct log_writer *writer, struct diag *diag);

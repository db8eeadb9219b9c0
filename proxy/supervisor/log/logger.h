/* The supervisor's end of the audit log. It takes the workers' records, which it distrusts, writes
 * and acknowledges them, and feeds the alerts and the metrics. Once open it never blocks. The
 * process must ignore SIGPIPE and SIGXFSZ. */
#pragma once

#include "common/store/state.h"
#include "log/losses.h"
#include "log/record.h"
#include "log/settings.h"
#include "proxy/io/loop.h"
#include "proxy/sandbox/settings.h"

struct logger;

/* Takes the log's lock, finds the end of its chain and reads the alerts. `settings` gives the
 * resolvers, roots and parent proxy for webhooks. All arguments must outlive the logger. Every
 * descriptor that it opens is close-on-exec. `lock` is -1, or is that of the daemon before, and
 * the logger is then on hold. */
struct logger *logger_open(struct loop *loop, const struct state *state,
                           const struct log_settings *log, const struct settings *settings,
                           int lock, struct diag *diag);
/* Writes what the workers have sent first, so stop them before. It may turn the loop, to deliver
 * the last alerts. Harmless on NULL. */
void logger_close(struct logger *logger);

/* Takes over one end of a SOCK_SEQPACKET pair whose other end goes to log_queue_new(). The logger
 * closes it by itself, after the last record, when the worker is gone. `layout` is NULL, or the
 * log_batch_layout() of the worker's release. */
void logger_attach(struct logger *logger, int fd, json_t *layout);
/* The same for a pair whose other end goes to capture_queue_new(). */
void logger_attach_captures(struct logger *logger, int fd);

/* For a restart. A logger on hold writes nothing, so that another can continue its chain. It fails
 * to go on hold if it cannot write all that it has first, and with no diagnostic in the middle of a
 * capture, which soon passes. */
bool logger_hold(struct logger *logger, struct diag *diag);
void logger_resume(struct logger *logger);
int logger_lock_fd(const struct logger *logger);
/* Stops at the first false, and returns it. */
bool logger_each_worker(const struct logger *logger,
                        bool (*visit)(void *context, int fd, json_t *layout), void *context);
bool logger_each_capture_socket(const struct logger *logger, bool (*visit)(void *context, int fd),
                                void *context);
/* Leaves the workers to the next daemon. */
void logger_detach_workers(struct logger *logger);

/* Writes a record of the supervisor's own (change, approval, daemon), after all that the workers
 * have sent. False if it could only be queued. */
bool logger_write(struct logger *logger, const struct record *record);

/* Writes all that the workers have sent, and the denials that wait to be merged. After
 * workers_adopt() has dropped a sandbox, this completes that sandbox's records. */
void logger_drain(struct logger *logger);

/* For when a sandbox has come or its spec has changed, and for when it has gone. */
void logger_notice_sandbox(struct logger *logger, const char *sandbox);
void logger_forget(struct logger *logger, const char *sandbox);

/* Gives "log_group" its access again, which a service manager takes away as it runs a command. */
bool logger_share(struct logger *logger, struct diag *diag);

/* For SIGHUP: opens the file by its name again. On failure the old one stays in use. */
bool logger_reopen(struct logger *logger, struct diag *diag);

/* Reads STATE/alerts.json again. On failure the old alerts stay. */
bool logger_reload_alerts(struct logger *logger, struct diag *diag);

/* Tells the alerts on budgets of --policy-file. The path is borrowed, and may be NULL. */
void logger_use_policy_file(struct logger *logger, const char *path);

/* Shows `observe` each record of the workers, before any is merged. */
void logger_set_observer(struct logger *logger,
                         void (*observe)(void *context, const struct record *record),
                         void *context);

/* Why the log cannot be written, or NULL if it can. */
const char *logger_trouble(const struct logger *logger);

/* The records that the log is known to have lost. */
const struct log_losses *logger_losses(const struct logger *logger);

/* A new report of shares: that of the proxy process, which may be NULL, and the log's history. */
json_t *logger_describe_shares(struct logger *logger, const json_t *proxy_shares);
/* Keeps a reference to the report of the proxy process, for the metrics. */
void logger_note_shares(struct logger *logger, json_t *proxy_shares);

/* Serves /metrics and /healthz on `fd`, a listening TCP socket, which it takes over. */
void logger_serve_metrics(struct logger *logger, int fd);

/* /healthz answers 200 only while this was last given true and traffic can be logged. */
void logger_set_serving(struct logger *logger, bool serving);
/* Another reason for 503, which must be a constant; NULL ends it. */
void logger_set_fault(struct logger *logger, const char *fault);

#include "proxy/supervisor/log/logger.h"

#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "log/writer.h"
#include "proxy/supervisor/alerts/alerts.h"
#include "proxy/supervisor/log/capture_store.h"
#include "proxy/supervisor/log/recorder.h"
#include "proxy/supervisor/log/worker_sockets.h"
#include "proxy/supervisor/metrics/metrics.h"
#include "proxy/supervisor/metrics/server.h"

enum {
    STALL_MS = 1000, /* for a full pipe to take anything, before traffic is refused */
    RETRY_MS = 200,
    CHECK_MS = 1000,
    TIDY_MS = 3600 * 1000,
    LAST_WRITE_WAIT_MS = 1000,
};

enum flow {
    FLOWING,
    WAITING, /* for a slow reader; the workers are not listened to meanwhile */
    FAILING, /* records are queued as far as they fit, and the workers know */
};

struct logger {
    struct loop *loop;
    const struct log_settings *settings;
    struct log_writer *writer;
    struct worker_sockets worker_sockets;
    struct task flush;
    struct event writable;
    struct timer retry, tidy;
    int64_t checked_ms;

    enum flow flow;
    struct diag trouble;
    const char *fault;   /* outside the log, for /healthz */
    bool outage;         /* the log tells of one, and not yet of its end */
    uint64_t unreported; /* records lost, of which the log does not tell yet */
    struct log_figures figures;
    bool serving;

    struct recorder *recorder;
    struct capture_store *captures;
    json_t *proxy_shares; /* as the proxy process last reported them */
    struct ancestor_cache ancestor_cache;
    struct alerts *alerts;
    void (*observe)(void *context, const struct record *record); /* or NULL */
    void *observer;
    struct metrics *metrics; /* NULL unless they are served */
    struct metrics_port *metrics_port;
};

/* Standard error may be the very pipe that is full. */
static PRINTF_LIKE(1, 2) void complain(const char *format, ...)
{
    struct pollfd room = {.fd = STDERR_FILENO, .events = POLLOUT};
    char text[1024];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    if (poll(&room, 1, 0) > 0)
        (void)fprintf(stderr, "egressd: %s\n", text);
}

static void count_lost(struct logger *logger, uint64_t count)
{
    logger->unreported += count;
    logger->figures.lost += count;
}

static size_t store(void *context, const struct record *record)
{
    struct logger *logger = context;

    if (log_writer_queued(logger->writer) == 0)
        log_writer_check(logger->writer);

    size_t before = log_writer_queued(logger->writer);

    loop_defer(logger->loop, &logger->flush);
    /* A drain or a release of counts adds many records without a turn of the loop. */
    if (before > LOG_QUEUE_MAX / 2 && logger->flow != FAILING) {
        log_writer_flush(logger->writer, NULL);
        before = log_writer_queued(logger->writer);
    }
    logger->figures.records++;
    if (!log_writer_add(logger->writer, record))
        count_lost(logger, record_weight(record));
    return log_writer_queued(logger->writer) - before;
}

static void measure(struct logger *logger, const struct record *record)
{
    if (!logger->metrics)
        return;

    const struct ancestors *ancestors = ancestors_of(&logger->ancestor_cache, record->sandbox);
    bool has_label = !ancestors->removed || ancestors_run_of(ancestors).length;

    metrics_count(logger->metrics, has_label ? ancestors->lasting : NULL, record);
}

static void store_alert(void *context, const struct record *record)
{
    struct logger *logger = context;

    measure(logger, record);
    recorder_write(logger->recorder, record);
}

static bool take_from_worker(struct worker_sockets *worker_sockets, const struct record *record)
{
    struct logger *logger = CONTAINER_OF(worker_sockets, struct logger, worker_sockets);

    measure(logger, record);
    alerts_observe(logger->alerts, record);
    if (logger->observe)
        logger->observe(logger->observer, record);

    /* While nothing can be written, what is left of the queue is for traffic that has left. */
    bool crowded = logger->flow != FLOWING && log_writer_queued(logger->writer) > LOG_QUEUE_MAX / 4;
    struct recorded recorded = recorder_take(logger->recorder, record, crowded);

    logger->figures.merged += recorded.merged;
    if (recorded.delay_ms)
        worker_sockets_pace(worker_sockets, record->sandbox, recorded.delay_ms);
    return !recorded.lost || logger->settings->allow_gaps;
}

static void batch_ended(struct worker_sockets *worker_sockets, uint64_t lost, bool malformed)
{
    struct logger *logger = CONTAINER_OF(worker_sockets, struct logger, worker_sockets);

    count_lost(logger, lost);
    if (malformed)
        log_writer_remark(logger->writer, "bad_batch", 0,
                          "a worker sent what is no record, and can serve no more traffic");
    loop_defer(logger->loop, &logger->flush);
}

static bool refuses_traffic(const struct logger *logger)
{
    return logger->flow == FAILING && !logger->settings->allow_gaps;
}

static void send_receipts(struct logger *logger)
{
    worker_sockets_tell(&logger->worker_sockets,
                        refuses_traffic(logger) ? LOG_UNAVAILABLE : LOG_AVAILABLE,
                        logger->flow != WAITING && !refuses_traffic(logger));
}

static void set_flow(struct logger *logger, enum flow flow)
{
    if (flow == logger->flow)
        return;
    if (flow == FAILING) {
        logger->outage = true;
        log_writer_remark(logger->writer, "log_unavailable", 0, "%s", logger->trouble.text);
        complain("%s; %s until it can be written", logger->trouble.text,
                 logger->settings->allow_gaps ? "records may be lost" : "new traffic is refused");
    } else if (logger->flow == FAILING) {
        complain("the log is being written again");
    }
    logger->flow = flow;
    worker_sockets_pause(&logger->worker_sockets, flow == WAITING);
}

static void stream_has_room(evutil_socket_t fd, short what, void *argument)
{
    struct logger *logger = argument;

    (void)fd;
    (void)what;
    loop_defer(logger->loop, &logger->flush);
}

static enum log_flush write_queue(struct logger *logger)
{
    int64_t now_ms = loop_now_ms(logger->loop);

    if (now_ms - logger->checked_ms >= CHECK_MS) {
        logger->checked_ms = now_ms;
        log_writer_check(logger->writer);
    }

    enum log_flush result = log_writer_flush(logger->writer, &logger->trouble);

    if (result != LOG_FLUSH_DONE)
        return result;
    if (logger->outage)
        log_writer_remark(logger->writer, "log_available", 0, "the log can be written again");
    if (logger->unreported)
        log_writer_remark(logger->writer, "gap", logger->unreported, "records were lost");
    logger->outage = false;
    logger->unreported = 0;
    return log_writer_flush(logger->writer, &logger->trouble);
}

static void flush(struct task *task)
{
    struct logger *logger = CONTAINER_OF(task, struct logger, flush);
    size_t queued = log_writer_queued(logger->writer);
    enum log_flush result = write_queue(logger);

    if (result == LOG_FLUSH_DONE) {
        set_flow(logger, FLOWING);
    } else if (result == LOG_FLUSH_BLOCKED && logger->flow != FAILING) {
        if (logger->flow == FLOWING || log_writer_queued(logger->writer) < queued)
            timer_set(&logger->retry, STALL_MS);
        set_flow(logger, WAITING);
    } else {
        set_flow(logger, FAILING);
        timer_set(&logger->retry, RETRY_MS);
    }
    if (result == LOG_FLUSH_BLOCKED)
        event_add(&logger->writable, NULL);
    send_receipts(logger);
}

static void retry_time_came(struct timer *timer)
{
    struct logger *logger = CONTAINER_OF(timer, struct logger, retry);

    if (logger->flow == WAITING)
        set_flow(logger, FAILING);
    flush(&logger->flush);
}

static void tidy_time_came(struct timer *timer)
{
    struct logger *logger = CONTAINER_OF(timer, struct logger, tidy);
    int64_t delay_ms = logger->settings->keep_ms / 4;

    log_writer_tidy(logger->writer);
    loop_defer(logger->loop, &logger->flush);
    timer_set(timer, delay_ms == 0 || delay_ms > TIDY_MS ? TIDY_MS : delay_ms + CHECK_MS);
}

struct logger *logger_open(struct loop *loop, const struct state *state,
                           const struct log_settings *log, const struct settings *settings,
                           int lock, struct diag *diag)
{
    struct log_writer *writer =
        lock < 0 ? log_writer_open(state, log, diag) : log_writer_inherit(state, log, lock, diag);

    if (!writer)
        return NULL;

    struct logger *logger = xcalloc(1, sizeof(*logger));

    logger->loop = loop;
    logger->settings = log;
    logger->writer = writer;
    logger->worker_sockets.loop = loop;
    logger->worker_sockets.take = take_from_worker;
    logger->worker_sockets.batch_ended = batch_ended;
    logger->flush.run = flush;
    logger->ancestor_cache.state = state;
    logger->recorder = recorder_new(loop, log, log_writer_is_stream(writer),
                                    &logger->ancestor_cache, store, logger);
    logger->captures = capture_store_new(loop, log, &logger->ancestor_cache, store, logger);
    if (lock < 0)
        capture_store_resume(logger->captures);
    logger->alerts = alerts_new(loop, &logger->ancestor_cache, settings, store_alert, logger);
    /* Only a stream ever blocks, and a stream keeps its descriptor. */
    event_assign(&logger->writable, loop_base(loop), log_writer_fd(writer), EV_WRITE,
                 stream_has_room, logger);
    timer_init(&logger->retry, loop, retry_time_came);
    timer_init(&logger->tidy, loop, tidy_time_came);
    if (!alerts_load(logger->alerts, diag)) {
        logger_close(logger);
        return NULL;
    }
    tidy_time_came(&logger->tidy);
    return logger;
}

static void write_the_rest(struct logger *logger)
{
    struct pollfd room = {.fd = log_writer_fd(logger->writer), .events = POLLOUT};
    int64_t deadline_ms = clock_steady_ms() + LAST_WRITE_WAIT_MS;
    enum log_flush result;

    while ((result = write_queue(logger)) == LOG_FLUSH_BLOCKED && clock_steady_ms() < deadline_ms)
        poll(&room, 1, RETRY_MS);
    if (result != LOG_FLUSH_DONE)
        complain("%s; its last %zu bytes are lost", logger->trouble.text,
                 log_writer_queued(logger->writer));
}

void logger_close(struct logger *logger)
{
    if (!logger)
        return;
    logger_drain(logger);
    worker_sockets_close(&logger->worker_sockets);
    capture_store_free(logger->captures);
    metrics_port_free(logger->metrics_port);
    alerts_close(logger->alerts);
    write_the_rest(logger);
    event_del(&logger->writable);
    loop_cancel(logger->loop, &logger->flush);
    timer_stop(&logger->retry);
    timer_stop(&logger->tidy);
    metrics_free(logger->metrics);
    recorder_free(logger->recorder);
    json_decref(logger->proxy_shares);
    ancestor_cache_free(&logger->ancestor_cache);
    log_writer_close(logger->writer);
    free(logger);
}

void logger_attach(struct logger *logger, int fd, json_t *layout)
{
    worker_sockets_add(&logger->worker_sockets, fd, layout);
    send_receipts(logger);
}

void logger_attach_captures(struct logger *logger, int fd)
{
    capture_store_attach(logger->captures, fd);
}

bool logger_hold(struct logger *logger, struct diag *diag)
{
    logger_drain(logger);
    if (logger->flow != FLOWING)
        return diag_set(diag, "%s", logger->trouble.text);
    if (!capture_store_is_idle(logger->captures))
        return false;
    log_writer_hold(logger->writer, true);
    capture_store_hold(logger->captures);
    return true;
}

void logger_resume(struct logger *logger)
{
    log_writer_hold(logger->writer, false);
    capture_store_resume(logger->captures);
    tidy_time_came(&logger->tidy);
}

int logger_lock_fd(const struct logger *logger)
{
    return log_writer_lock_fd(logger->writer);
}

bool logger_each_worker(const struct logger *logger,
                        bool (*visit)(void *context, int fd, json_t *layout), void *context)
{
    return worker_sockets_each(&logger->worker_sockets, visit, context);
}

bool logger_each_capture_socket(const struct logger *logger, bool (*visit)(void *context, int fd),
                                void *context)
{
    return capture_store_each_socket(logger->captures, visit, context);
}

void logger_detach_workers(struct logger *logger)
{
    capture_store_detach(logger->captures);
    worker_sockets_close(&logger->worker_sockets);
}

bool logger_write(struct logger *logger, const struct record *record)
{
    worker_sockets_drain(&logger->worker_sockets);
    if (record->event == EVENT_CHANGE)
        ancestor_cache_invalidate(&logger->ancestor_cache);
    recorder_write(logger->recorder, record);
    flush(&logger->flush);
    return logger->flow == FLOWING;
}

void logger_drain(struct logger *logger)
{
    worker_sockets_drain(&logger->worker_sockets);
    capture_store_drain(logger->captures);
    recorder_release(logger->recorder);
    alerts_check_usage(logger->alerts);
    ancestor_cache_invalidate(&logger->ancestor_cache);
    flush(&logger->flush);
}

void logger_notice_sandbox(struct logger *logger, const char *sandbox)
{
    ancestor_cache_invalidate(&logger->ancestor_cache);
    ancestors_of(&logger->ancestor_cache, slice_of(sandbox));
}

void logger_forget(struct logger *logger, const char *sandbox)
{
    worker_sockets_drain(&logger->worker_sockets);
    recorder_forget(logger->recorder, sandbox);
    ancestor_cache_remove(&logger->ancestor_cache, sandbox);
    if (logger->metrics)
        metrics_forget(logger->metrics, sandbox);
}

bool logger_share(struct logger *logger, struct diag *diag)
{
    return log_writer_share(logger->writer, diag);
}

bool logger_reopen(struct logger *logger, struct diag *diag)
{
    bool reopened = log_writer_reopen(logger->writer, diag);

    flush(&logger->flush);
    return reopened;
}

bool logger_reload_alerts(struct logger *logger, struct diag *diag)
{
    return alerts_load(logger->alerts, diag);
}

void logger_use_policy_file(struct logger *logger, const char *path)
{
    alerts_use_policy_file(logger->alerts, path);
}

void logger_set_observer(struct logger *logger,
                         void (*observe)(void *context, const struct record *record), void *context)
{
    logger->observe = observe;
    logger->observer = context;
}

const char *logger_trouble(const struct logger *logger)
{
    return logger->flow == FAILING ? logger->trouble.text : NULL;
}

json_t *logger_describe_shares(struct logger *logger, const json_t *proxy_shares)
{
    json_t *report = must(proxy_shares ? json_deep_copy(proxy_shares) : json_object());

    recorder_report(logger->recorder, report);
    return report;
}

void logger_note_shares(struct logger *logger, json_t *proxy_shares)
{
    json_decref(logger->proxy_shares);
    logger->proxy_shares = json_incref(proxy_shares);
}

const struct log_losses *logger_losses(const struct logger *logger)
{
    return log_writer_losses(logger->writer);
}

static unsigned make_page(void *context, struct slice path, struct buffer *body)
{
    struct logger *logger = context;

    if (slice_equals(path, SLICE("/metrics"))) {
        logger->figures.writable = logger->flow != FAILING;
        metrics_format(logger->metrics, &logger->figures, body);

        json_t *shares = logger_describe_shares(logger, logger->proxy_shares);

        metrics_format_shares(shares, body);
        json_decref(shares);
        return 200;
    }
    if (!slice_equals(path, SLICE("/healthz"))) {
        buffer_append(body, SLICE("the pages are /metrics and /healthz\n"));
        return 404;
    }

    const char *problem = !logger->serving          ? "the proxy is not running"
                          : refuses_traffic(logger) ? "the log cannot be written"
                                                    : logger->fault;

    buffer_printf(body, "%s\n", problem ? problem : "ok");
    return problem ? 503 : 200;
}

void logger_serve_metrics(struct logger *logger, int fd)
{
    logger->metrics = metrics_new();
    logger->metrics_port = metrics_port_new(logger->loop, fd, make_page, logger);
}

void logger_set_serving(struct logger *logger, bool serving)
{
    logger->serving = serving;
}

void logger_set_fault(struct logger *logger, const char *fault)
{
    logger->fault = fault;
}

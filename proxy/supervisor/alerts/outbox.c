#include "proxy/supervisor/alerts/outbox.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/un.h>
#include <syslog.h>
#include <unistd.h>

#include "common/text.h"
#include "proxy/supervisor/alerts/chat_message.h"

enum {
    GATHER_MS = 200,
    FIRST_PAUSE_MS = 1000,
    LONGEST_PAUSE_MS = 60 * 1000,
    NOTICE_MAX = 768,
    QUEUED_MAX = 8,
    ATTEMPTS = 3,
    INVITED_ATTEMPTS = 10, /* while the receiver says when to come back */
    RETRY_MS = 1000,       /* times the square of the attempts made */
};

struct notice {
    char *sandbox, *host, *text;
};

struct outbox {
    const struct outbox_shared *post;
    const struct alert *alert;

    struct notice notices[OUTBOX_LISTED_MAX];
    size_t notice_count;
    uint64_t unlisted;
    struct timer next;
    int64_t pause_ms; /* 0 while all is quiet */

    char *bodies[QUEUED_MAX]; /* for the webhook, oldest first */
    size_t body_count;
    int attempts;
    struct helper_job *call;
    struct timer retry;
};

static void report_failure(const struct outbox *outbox, const char *cause)
{
    char *detail = xasprintf("the webhook of alert %" PRIu64 " missed a message: %s",
                             outbox->alert->id, cause);
    struct record record = {
        .event = EVENT_DAEMON, .kind = SLICE("webhook_failed"), .detail = slice_of(detail)};

    outbox->post->write(outbox->post->context, &record);
    free(detail);
}

static void drop_body(struct outbox *outbox)
{
    free(outbox->bodies[0]);
    outbox->body_count--;
    for (size_t i = 0; i < outbox->body_count; i++)
        outbox->bodies[i] = outbox->bodies[i + 1];
    outbox->attempts = 0;
}

static void call_webhook(struct timer *timer);

static void call_ended(void *context, const struct message *reply)
{
    struct outbox *outbox = context;
    struct webhook_result result = webhook_result(outbox->alert->webhook, reply);
    int64_t pause_ms = (int64_t)RETRY_MS * outbox->attempts * outbox->attempts;

    outbox->call = NULL;
    if (result.worth_retrying &&
        outbox->attempts < (result.retry_after_ms ? INVITED_ATTEMPTS : ATTEMPTS)) {
        timer_set(&outbox->retry, result.retry_after_ms ? result.retry_after_ms : pause_ms);
        return;
    }
    if (!result.delivered)
        report_failure(outbox, result.error.text);
    drop_body(outbox);
    call_webhook(&outbox->retry);
}

static void call_webhook(struct timer *timer)
{
    struct outbox *outbox = CONTAINER_OF(timer, struct outbox, retry);

    if (outbox->body_count == 0)
        return;
    outbox->attempts++;
    outbox->call = webhook_post(outbox->post->loop, outbox->post->settings, outbox->alert->webhook,
                                slice_of(outbox->bodies[0]), call_ended, outbox);
}

static void queue_body(struct outbox *outbox, struct slice text)
{
    if (outbox->body_count == QUEUED_MAX) {
        report_failure(outbox, "too many are waiting");
        return;
    }
    outbox->bodies[outbox->body_count++] = chat_message(outbox->alert->webhook, text);
    if (outbox->body_count == 1)
        call_webhook(&outbox->retry);
}

/* Not with syslog(3), which waits for a receiver that has stalled. */
static void send_to_syslog(const char *text)
{
    static const struct sockaddr_un address = {AF_UNIX, "/dev/log"};
    char *message = xasprintf("<%d>egressd[%d]: %s", LOG_DAEMON | LOG_WARNING, getpid(), text);
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd >= 0) {
        sendto(fd, message, strlen(message), MSG_NOSIGNAL, (const struct sockaddr *)&address,
               sizeof(address));
        close(fd);
    }
    free(message);
}

static void deliver(const struct outbox *outbox, const struct notice *notice, uint64_t count,
                    struct buffer *message)
{
    struct record record = {
        .event = EVENT_ALERT,
        .sandbox = slice_of(notice->sandbox),
        .host = slice_of(notice->host),
        .kind = slice_of(alert_kind_name(outbox->alert->kind)),
        .detail = slice_of(notice->text),
        .count = count,
    };
    char *line = record.sandbox.length ? xasprintf("sandbox %s: %s", notice->sandbox, notice->text)
                                       : xstrdup(notice->text);

    outbox->post->write(outbox->post->context, &record);
    if (outbox->alert->syslog)
        send_to_syslog(line);
    buffer_append(message, buffer_length(message) ? SLICE("\n") : SLICE("egressd: "));
    buffer_append(message, slice_of(line));
    free(line);
}

static void clear_notices(struct outbox *outbox)
{
    for (size_t i = 0; i < outbox->notice_count; i++) {
        free(outbox->notices[i].sandbox);
        free(outbox->notices[i].host);
        free(outbox->notices[i].text);
    }
    outbox->notice_count = 0;
    outbox->unlisted = 0;
}

void outbox_flush(struct outbox *outbox)
{
    struct buffer message = {0};

    for (size_t i = 0; i < outbox->notice_count; i++)
        deliver(outbox, &outbox->notices[i], 0, &message);
    if (outbox->unlisted) {
        struct notice rest = {.text = xasprintf("and %" PRIu64 " more", outbox->unlisted)};

        deliver(outbox, &rest, outbox->unlisted, &message);
        free(rest.text);
    }
    if (outbox->notice_count && outbox->alert->webhook[0])
        queue_body(outbox, buffer_slice(&message));
    clear_notices(outbox);
    buffer_free(&message);
}

static void pause_ended(struct timer *timer)
{
    struct outbox *outbox = CONTAINER_OF(timer, struct outbox, next);

    if (outbox->notice_count == 0) {
        outbox->pause_ms = 0;
        return;
    }
    outbox_flush(outbox);
    timer_set(timer, outbox->pause_ms);
    outbox->pause_ms =
        2 * outbox->pause_ms < LONGEST_PAUSE_MS ? 2 * outbox->pause_ms : LONGEST_PAUSE_MS;
}

void outbox_add(struct outbox *outbox, struct slice sandbox, struct slice host, const char *format,
                ...)
{
    char text[NOTICE_MAX];
    va_list arguments;

    if (outbox->pause_ms == 0) {
        outbox->pause_ms = FIRST_PAUSE_MS;
        timer_set(&outbox->next, GATHER_MS);
    }
    if (outbox->notice_count == OUTBOX_LISTED_MAX) {
        outbox->unlisted++;
        return;
    }
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    outbox->notices[outbox->notice_count++] =
        (struct notice){text_printable_copy(sandbox), text_printable_copy(host),
                        text_printable_copy(slice_of(text))};
}

bool outbox_is_busy(const struct outbox *outbox)
{
    return outbox->call != NULL;
}

struct outbox *outbox_new(const struct outbox_shared *post, const struct alert *alert)
{
    struct outbox *outbox = xcalloc(1, sizeof(*outbox));

    outbox->post = post;
    outbox->alert = alert;
    timer_init(&outbox->next, post->loop, pause_ended);
    timer_init(&outbox->retry, post->loop, call_webhook);
    return outbox;
}

void outbox_free(struct outbox *outbox)
{
    if (outbox->call)
        helper_cancel(outbox->call);
    if (outbox->body_count)
        report_failure(outbox, "the alert or the daemon ended first");
    while (outbox->body_count)
        drop_body(outbox);
    clear_notices(outbox);
    timer_stop(&outbox->next);
    timer_stop(&outbox->retry);
    free(outbox);
}

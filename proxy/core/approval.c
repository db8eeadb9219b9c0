#include "proxy/core/approval.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

#include "common/clock.h"
#include "common/control/message.h"
#include "common/store/state.h"
#include "common/units.h"
#include "secrets/mask.h"

enum { ID_SIZE = 9 };

/* It belongs to its worker. Other threads read it, under the lock, while it is in the queue. */
struct pending {
    char id[ID_SIZE];
    struct approval *approval;
    struct worker *worker;
    struct timer timer;
    struct record about;
    struct http_fields texts; /* holds the text of `about`, `url` and `path` */
    struct slice url, path;
    struct buffer preview;
    int64_t asked_ms, expires_ms;
    enum framing framing;
    uint64_t length;
    bool websocket;
    TAILQ_ENTRY(pending) link;
};

static pthread_mutex_t queue_lock = PTHREAD_MUTEX_INITIALIZER;
static TAILQ_HEAD(, pending) queue = TAILQ_HEAD_INITIALIZER(queue);

/* Replaces `shown` with the start of `text`. A stored value in it would otherwise reach a terminal,
 * the web page and the log. */
static void excerpt(const struct pending *pending, struct slice text, size_t limit,
                    struct buffer *shown)
{
    const struct snapshot *snapshot = pending->worker->snapshot;
    const struct sandbox *sandbox = NULL;
    struct buffer masked = {0};

    for (size_t i = 0; !sandbox && i < snapshot->sandbox_count; i++)
        if (slice_equals(slice_of(snapshot->sandboxes[i]->name), pending->about.sandbox))
            sandbox = snapshot->sandboxes[i];
    buffer_clear(shown);
    buffer_append(shown, slice_take(text, limit + SECRET_LONGEST));
    for (; sandbox; sandbox = sandbox->parent) {
        buffer_clear(&masked);
        if (sandbox->secrets &&
            mask_text(sandbox->secrets, UINT64_MAX, buffer_slice(shown), &masked)) {
            buffer_clear(shown);
            buffer_append(shown, buffer_slice(&masked));
        }
    }
    if (buffer_length(shown) > limit)
        shown->end = shown->start + limit;
    buffer_free(&masked);
}

static struct slice keep_excerpt(struct pending *pending, struct slice text)
{
    struct buffer shown = {0};

    excerpt(pending, text, APPROVAL_URL_BYTES, &shown);
    if (buffer_length(&shown) < text.length)
        buffer_append(&shown, SLICE(" [cut]"));
    text = http_fields_keep(&pending->texts, buffer_slice(&shown));
    buffer_free(&shown);
    return text;
}

static void describe(struct pending *pending, const struct record *about, bool tls,
                     const struct http_head *request)
{
    struct buffer url = {0};
    bool bracketed = memchr(about->host.data, ':', about->host.length);

    pending->about = (struct record){
        .event = EVENT_APPROVAL,
        .sandbox = http_fields_keep(&pending->texts, about->sandbox),
        .conn = about->conn,
        .client = about->client,
        .via = about->via,
        .host = http_fields_keep(&pending->texts, about->host),
        .port = about->port,
        .rule = http_fields_keep(&pending->texts, about->rule),
        .method = http_fields_keep(&pending->texts, request->method),
    };
    buffer_printf(&url, bracketed ? "%s://[%.*s]" : "%s://%.*s", tls ? "https" : "http",
                  SLICE_ARGS(about->host));
    if (about->port != (tls ? 443 : 80))
        buffer_printf(&url, ":%u", about->port);
    buffer_append(&url, request->target);
    pending->url = keep_excerpt(pending, buffer_slice(&url));
    pending->path = keep_excerpt(pending, http_path(request));
    pending->about.path = keep_excerpt(pending, about->path);
    pending->framing = request->framing;
    pending->length = request->length;
    pending->websocket = request->websocket;
    buffer_free(&url);
}

static void log_step(const struct pending *pending, const char *kind, const char *user,
                     enum outcome verdict, enum reason reason)
{
    struct record record = pending->about;
    char detail[ID_SIZE + 16];
    struct fix fix;

    snprintf(detail, sizeof detail, "request %s", pending->id);
    FIX_SET(&fix, NULL, "approve", pending->id);
    record.kind = slice_of(kind);
    record.user = slice_of(user);
    record.verdict = verdict;
    record.reason = reason;
    record.detail = slice_of(detail);
    if (strcmp(kind, "pending") == 0)
        record.fix = fix_pack(&fix);
    log_queue_emit_ahead(pending->worker->log_queue, &record);
}

static void pending_free(struct pending *pending)
{
    timer_stop(&pending->timer);
    http_fields_free(&pending->texts);
    buffer_free(&pending->preview);
    free(pending);
}

static void dequeue(struct pending *pending)
{
    pthread_mutex_lock(&queue_lock);
    TAILQ_REMOVE(&queue, pending, link);
    pthread_mutex_unlock(&queue_lock);
    pending->approval->pending = NULL;
    pending_free(pending);
}

/* `refusal` is NULL to approve. */
static void settle(struct pending *pending, const char *kind, const char *user,
                   const struct refusal *refusal)
{
    struct approval *approval = pending->approval;

    log_step(pending, kind, user, refusal ? OUTCOME_BLOCK : OUTCOME_ALLOW,
             refusal ? refusal->reason : REASON_NONE);
    dequeue(pending);
    approval->decided(approval, refusal);
}

static void expire(struct timer *timer)
{
    struct pending *pending = CONTAINER_OF(timer, struct pending, timer);
    struct refusal refusal;
    char text[DURATION_TEXT_SIZE];

    refusal_set(&refusal, REASON_APPROVAL_TIMEOUT, "nobody approved this request within %s",
                duration_format(pending->expires_ms - pending->asked_ms, text));
    FIX_SET(&refusal.fix, NULL, "pending", "--watch");
    settle(pending, "timeout", NULL, &refusal);
}

/* Needs the lock. */
static struct pending *find(const char *id)
{
    struct pending *pending;

    TAILQ_FOREACH (pending, &queue, link)
        if (strcmp(pending->id, id) == 0)
            break;
    return pending;
}

/* Ids are random, so that one from before a restart approves nothing else. */
static bool enqueue(struct pending *pending)
{
    const struct pending *other;
    size_t all = 0, own = 0;
    uint32_t number;

    pthread_mutex_lock(&queue_lock);
    TAILQ_FOREACH (other, &queue, link) {
        all++;
        own += slice_equals(other->about.sandbox, pending->about.sandbox);
    }

    bool room = all < APPROVALS_MAX && own < APPROVALS_MAX_PER_SANDBOX;

    do {
        if (getrandom(&number, sizeof number, 0) != sizeof number)
            abort();
        snprintf(pending->id, sizeof pending->id, "%08x", number);
    } while (find(pending->id));
    if (room)
        TAILQ_INSERT_TAIL(&queue, pending, link);
    pthread_mutex_unlock(&queue_lock);
    return room;
}

bool approval_ask(struct approval *approval, struct worker *worker, const struct record *about,
                  bool tls, const struct http_head *request, struct refusal *refusal)
{
    struct pending *pending = xcalloc(1, sizeof *pending);
    int64_t idle_timeout_ms = worker->settings->timeouts.approval_ms;

    pending->approval = approval;
    pending->worker = worker;
    pending->asked_ms = clock_wall_ms();
    pending->expires_ms = pending->asked_ms + idle_timeout_ms;
    timer_init(&pending->timer, worker->loop, expire);
    describe(pending, about, tls, request);
    if (!enqueue(pending)) {
        pending_free(pending);
        refusal_set(refusal, REASON_APPROVAL_DENIED, "too many requests are waiting for approval");
        FIX_SET(&refusal->fix, NULL, "pending", "--watch");
        return false;
    }
    approval->pending = pending;
    timer_set(&pending->timer, idle_timeout_ms);
    log_step(pending, "pending", NULL, OUTCOME_NONE, REASON_NONE);
    return true;
}

void approval_preview(struct approval *approval, struct slice body)
{
    struct pending *pending = approval->pending;
    struct buffer shown = {0};

    if (!pending)
        return;
    excerpt(pending, body, APPROVAL_PREVIEW_BYTES, &shown);
    pthread_mutex_lock(&queue_lock);
    buffer_clear(&pending->preview);
    buffer_append(&pending->preview, buffer_slice(&shown));
    pthread_mutex_unlock(&queue_lock);
    buffer_free(&shown);
}

void approval_withdraw(struct approval *approval)
{
    if (!approval->pending)
        return;
    log_step(approval->pending, "withdrawn", NULL, OUTCOME_NONE, REASON_NONE);
    dequeue(approval->pending);
}

void approval_decide(struct worker *worker, void *argument)
{
    struct decision *decision = argument;
    struct refusal refusal;

    pthread_mutex_lock(&queue_lock);

    struct pending *pending = find(decision->id);
    bool ours = pending && pending->worker == worker;

    pthread_mutex_unlock(&queue_lock);
    if (!ours)
        return;
    decision->found = true;
    refusal_set(&refusal, REASON_APPROVAL_DENIED, "a person denied this request");
    settle(pending, decision->approve ? "approve" : "deny", decision->user,
           decision->approve ? NULL : &refusal);
}

/* Bytes that are not UTF-8 become U+FFFD, and so does NUL, which few readers of JSON take. */
static json_t *to_json(struct slice bytes)
{
    struct buffer text = {0};

    for (size_t i = 0; i < bytes.length; i++)
        buffer_append_byte(&text, bytes.data[i] ? bytes.data[i] : '\xff');

    json_t *string = message_string(buffer_text(&text));

    buffer_free(&text);
    return string;
}

static json_t *pending_to_json(const struct pending *pending)
{
    const struct record *about = &pending->about;
    char asked[TIME_TEXT_SIZE], expires[TIME_TEXT_SIZE];

    return must(json_pack(
        "{s:s, s:o, s:o, s:o, s:o, s:o, s:o, s:i, s:o, s:b, s:s, s:s}", "id", pending->id,
        "sandbox", to_json(about->sandbox), "method", to_json(about->method), "url",
        to_json(pending->url), "preview", to_json(buffer_slice(&pending->preview)), "length",
        pending->framing == FRAMING_MARKED ? json_null()
                                           : json_integer((json_int_t)pending->length),
        "host", to_json(about->host), "port", about->port, "path", to_json(pending->path),
        "websocket", pending->websocket, "time", time_format(pending->asked_ms, asked), "expires",
        time_format(pending->expires_ms, expires)));
}

json_t *approval_list(void)
{
    json_t *list = must(json_array());
    const struct pending *pending;

    pthread_mutex_lock(&queue_lock);
    TAILQ_FOREACH (pending, &queue, link)
        json_array_append_new(list, pending_to_json(pending));
    pthread_mutex_unlock(&queue_lock);
    return list;
}

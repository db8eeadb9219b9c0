#include "proxy/stages/approval_queue.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

#include "common/clock.h"
#include "common/control/message.h"
#include "common/store/state.h"
#include "common/units.h"
#include "proxy/sandbox/sandbox_secrets.h"
#include "secrets/secrets.h"

enum { ID_SIZE = 9 };

/* It belongs to its worker. Other threads read it, under the lock, while it is in the queue. */
struct pending {
    char id[ID_SIZE];
    struct approval *approval;
    struct exchange *exchange;
    struct timer timer;
    struct http_fields texts; /* holds the five after it */
    struct slice sandbox, method, host, url, path;
    uint16_t port;
    struct buffer preview;
    struct slice api, actions; /* packed */
    int64_t asked_ms, expires_ms;
    enum framing framing;
    uint64_t length;
    bool websocket;
    TAILQ_ENTRY(pending) link;
};

static pthread_mutex_t queue_lock = PTHREAD_MUTEX_INITIALIZER;
static TAILQ_HEAD(, pending) queue = TAILQ_HEAD_INITIALIZER(queue);

/* A stored value would otherwise reach a terminal and the web page. */
static struct slice keep_masked(struct pending *pending, struct slice text)
{
    struct buffer masked = {0};

    sandbox_mask_url(pending->exchange->flow.client->sandbox, &text, &masked);
    text = http_fields_keep(&pending->texts, text);
    buffer_free(&masked);
    return text;
}

static struct slice keep_excerpt(struct pending *pending, struct slice text)
{
    struct buffer shown = {0};

    text = keep_masked(pending, text);
    if (text.length <= APPROVAL_URL_BYTES)
        return text;
    buffer_append(&shown, slice_take(text, APPROVAL_URL_BYTES));
    buffer_append(&shown, SLICE(" [cut]"));
    text = http_fields_keep(&pending->texts, buffer_slice(&shown));
    buffer_free(&shown);
    return text;
}

static void describe(struct pending *pending, const struct exchange *exchange,
                     const struct api_actions *actions)
{
    const struct destination *to = &exchange->flow.destination;
    const struct http_head *request = &exchange->request;
    char authority[AUTHORITY_TEXT_SIZE];
    struct buffer url = {0};

    authority_format(&to->host, to->port == (exchange->tls ? 443 : 80) ? 0 : to->port, authority);
    buffer_printf(&url, "%s://%s", exchange->tls ? "https" : "http", authority);
    buffer_append(&url, request->target);
    pending->sandbox =
        http_fields_keep(&pending->texts, slice_of(exchange->flow.client->sandbox->name));
    pending->method = keep_excerpt(pending, request->method);
    pending->host = keep_excerpt(pending, host_slice(&to->host));
    pending->port = to->port;
    pending->url = keep_excerpt(pending, buffer_slice(&url));
    pending->path = keep_excerpt(pending, http_path(request));
    if (actions) {
        buffer_clear(&url);
        api_actions_pack(actions, SIZE_MAX, &url);
        pending->api = slice_of(actions->api->name);
        pending->actions = keep_masked(pending, buffer_slice(&url));
    }
    pending->framing = request->framing;
    pending->length = request->length;
    pending->websocket = request->websocket;
    buffer_free(&url);
}

static void log_step(const struct pending *pending, const char *kind, const char *user,
                     enum outcome verdict, enum reason reason)
{
    struct record record = exchange_record(pending->exchange, EVENT_APPROVAL);
    char detail[ID_SIZE + 16];
    struct fix fix;

    snprintf(detail, sizeof detail, "request %s", pending->id);
    FIX_SET(&fix, NULL, "approve", pending->id);
    record.mode = MODE_NONE;
    record.kind = slice_of(kind);
    record.user = slice_of(user);
    record.verdict = verdict;
    record.reason = reason;
    record.detail = slice_of(detail);
    if (strcmp(kind, "pending") == 0)
        record.fix = fix_pack(&fix);
    exchange_log(pending->exchange, &record, true);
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
        own += slice_equals(other->sandbox, pending->sandbox);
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

bool approval_ask(struct approval *approval, struct exchange *exchange,
                  const struct api_actions *actions, struct refusal *refusal)
{
    struct worker *worker = exchange->flow.worker;
    struct pending *pending = xcalloc(1, sizeof *pending);
    int64_t timeout_ms = worker->settings->timeouts.approval_ms;

    pending->approval = approval;
    pending->exchange = exchange;
    pending->asked_ms = clock_wall_ms();
    pending->expires_ms = pending->asked_ms + timeout_ms;
    timer_init(&pending->timer, worker->loop, expire);
    describe(pending, exchange, actions);
    if (pending->actions.length > APPROVAL_ACTIONS_BYTES) {
        pending_free(pending);
        return refusal_set(refusal, REASON_APPROVAL_DENIED,
                           "it has more actions than a person can be shown; send fewer at a time");
    }
    /* Each makes records, even if its client leaves at once. */
    if (!log_queue_has_room(worker->log_queue, exchange->flow.share) || !enqueue(pending)) {
        pending_free(pending);
        refusal_set(refusal, REASON_APPROVAL_DENIED, "too many requests are waiting for approval");
        FIX_SET(&refusal->fix, NULL, "pending", "--watch");
        return false;
    }
    approval->pending = pending;
    timer_set(&pending->timer, timeout_ms);
    log_step(pending, "pending", NULL, OUTCOME_NONE, REASON_NONE);
    return true;
}

bool approval_preview(struct approval *approval, struct slice body)
{
    /* Enough to recognise a secret that begins within the preview. */
    size_t needed = APPROVAL_PREVIEW_BYTES + SECRET_LONGEST;
    struct pending *pending = approval->pending;
    struct slice start = slice_take(body, needed);
    struct buffer masked = {0};

    sandbox_mask(pending->exchange->flow.client->sandbox, &start, &masked);
    pthread_mutex_lock(&queue_lock);
    buffer_clear(&pending->preview);
    buffer_append(&pending->preview, slice_take(start, APPROVAL_PREVIEW_BYTES));
    pthread_mutex_unlock(&queue_lock);
    buffer_free(&masked);
    return body.length < needed;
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
    bool ours = pending && pending->exchange->flow.worker == worker;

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
    char asked[TIME_TEXT_SIZE], expires[TIME_TEXT_SIZE];

    struct api_actions actions = {0};
    json_t *json = must(json_pack(
        "{s:s, s:o, s:o, s:o, s:o, s:o, s:o, s:i, s:o, s:b, s:s, s:s}", "id", pending->id,
        "sandbox", to_json(pending->sandbox), "method", to_json(pending->method), "url",
        to_json(pending->url), "preview", to_json(buffer_slice(&pending->preview)), "length",
        pending->framing == FRAMING_MARKED ? json_null()
                                           : json_integer((json_int_t)pending->length),
        "host", to_json(pending->host), "port", pending->port, "path", to_json(pending->path),
        "websocket", pending->websocket, "time", time_format(pending->asked_ms, asked), "expires",
        time_format(pending->expires_ms, expires)));

    if (pending->api.length && api_actions_unpack(&actions, pending->api, pending->actions))
        json_object_update_new(json, json_pack("{ss so}", "api", actions.api->name, "actions",
                                               api_actions_to_json(&actions)));
    api_actions_free(&actions);
    return json;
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

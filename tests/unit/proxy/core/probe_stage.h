/* A stage that does what a test's script says, and one that only looks on. */
#pragma once

#include "proxy/core/fetch.h"
#include "proxy/core/stage.h"

enum { LIMIT = 200, START = 10 };

/* What the stage under test is to do. */
static _Thread_local struct {
    enum body_use uses[2];
    bool waits, replies, fetches, stuck;
} script;

struct probe {
    struct stage stage;
    struct buffer seen[2];
    bool waited[2];
    struct task wake;
    struct fetch fetch;
};

static struct probe *probe_of(struct stage *stage)
{
    return CONTAINER_OF(stage, struct probe, stage);
}

static void wake(struct task *task)
{
    struct probe *probe = CONTAINER_OF(task, struct probe, wake);

    for (enum direction direction = UPLOAD; direction <= DOWNLOAD; direction++)
        if (probe->waited[direction])
            stage_resume(&probe->stage, direction);
}

/* True for every other call, so that each operation waits once before it does its work. */
static bool must_wait(struct stage *stage, enum direction direction)
{
    struct probe *probe = probe_of(stage);

    probe->waited[direction] = script.stuck || (script.waits && !probe->waited[direction]);
    probe->wake.run = wake;
    if (probe->waited[direction] && !script.stuck)
        loop_defer_slow(stage->exchange->flow.worker->loop, &probe->wake);
    return probe->waited[direction];
}

static void emit_edited(struct stage *stage, struct slice bytes)
{
    for (size_t i = 0; i < bytes.length; i++) {
        char c = bytes.data[i], upper = (char)(c >= 'a' && c <= 'z' ? c - 'a' + 'A' : c);

        stage_emit(stage, c == '!' ? SLICE("!!") : (struct slice){&upper, 1});
    }
}

static bool is_forbidden(struct slice text)
{
    return text.length && memmem(text.data, text.length, "forbidden", strlen("forbidden"));
}

static enum stage_result refuse(struct stage *stage)
{
    struct refusal why;

    refusal_set(&why, REASON_BLOCKED, "a forbidden word");
    return script.replies
               ? stage_reply(stage, &why, &(struct http_head){.status = 200}, SLICE("no"))
               : stage_refuse(stage, &why);
}

static enum stage_result fetch_first(struct stage *stage, struct http_head *request)
{
    struct fetch *fetch = &probe_of(stage)->fetch;
    struct http_head get = {
        .method = SLICE("GET"), .target = SLICE("/"), .authority = SLICE("a.test")};

    if (!fetch->done)
        return stage_fetch(stage, fetch, &stage->exchange->flow.destination, false, &get, LIMIT);
    if (fetch->failure.reason != REASON_NONE)
        return stage_refuse(stage, &fetch->failure);
    http_fields_set(&request->fields, SLICE("fetched"), buffer_slice(&fetch->body));
    return STAGE_NEXT;
}

static enum stage_result on_head(struct stage *stage, struct http_head *head,
                                 struct body_plan *plan)
{
    enum direction direction = head->status ? DOWNLOAD : UPLOAD;

    if (must_wait(stage, direction))
        return STAGE_WAIT;
    plan->use = script.uses[direction];
    plan->limit = LIMIT;
    return script.fetches && direction == UPLOAD ? fetch_first(stage, head) : STAGE_NEXT;
}

static enum stage_result on_data(struct stage *stage, enum direction direction, struct slice bytes,
                                 bool last)
{
    struct buffer *seen = &probe_of(stage)->seen[direction];
    enum body_use use = script.uses[direction];

    if (must_wait(stage, direction))
        return STAGE_WAIT;
    if (use == BODY_HOLD || use == BODY_HOLD_START)
        buffer_clear(seen);
    buffer_append(seen, bytes);
    if (is_forbidden(buffer_slice(seen)))
        return refuse(stage);
    if (use == BODY_WATCH)
        stage_keep(stage, slice_take(buffer_slice(seen), strlen("forbidde")).length);
    if (use == BODY_EDIT || (use == BODY_HOLD && last))
        emit_edited(stage, bytes);
    return (use == BODY_HOLD && !last) || (use == BODY_HOLD_START && bytes.length < START)
               ? STAGE_MORE
               : STAGE_NEXT;
}

static enum stage_result on_request_data(struct stage *stage, struct slice bytes, bool last)
{
    return on_data(stage, UPLOAD, bytes, last);
}

static enum stage_result on_response_data(struct stage *stage, struct slice bytes, bool last)
{
    return on_data(stage, DOWNLOAD, bytes, last);
}

static enum stage_result on_trailers(struct stage *stage, struct http_fields *trailers)
{
    if (must_wait(stage, stage->exchange->was_sent && stage->exchange->status ? DOWNLOAD : UPLOAD))
        return STAGE_WAIT;
    http_fields_set(trailers, SLICE("note"), SLICE("edited"));
    return STAGE_NEXT;
}

static enum stage_result on_message(struct stage *stage, const struct websocket_message *message)
{
    if (must_wait(stage, message->masked ? UPLOAD : DOWNLOAD))
        return STAGE_WAIT;
    if (is_forbidden(message->payload) && script.replies)
        stage_reply_message(stage, SLICE("no"));
    if (is_forbidden(message->payload))
        return script.replies ? STAGE_ANSWERED : refuse(stage);
    if (!websocket_is_control(message))
        emit_edited(stage, message->payload);
    return STAGE_NEXT;
}

static void close_probe(struct stage *stage)
{
    struct probe *probe = probe_of(stage);

    loop_cancel(stage->exchange->flow.worker->loop, &probe->wake);
    fetch_free(&probe->fetch);
    buffer_free(&probe->seen[UPLOAD]);
    buffer_free(&probe->seen[DOWNLOAD]);
}

static bool always(const struct sandbox *sandbox)
{
    return sandbox;
}

static enum stage_need unless_fetching(const struct exchange *exchange)
{
    return exchange->is_fetch ? STAGE_UNNEEDED : STAGE_OPTIONAL;
}

static enum stage_result watch_head(struct stage *stage, struct http_head *head,
                                    struct body_plan *plan)
{
    (void)stage, (void)head;
    plan->use = BODY_WATCH;
    return STAGE_NEXT;
}

static enum stage_result watch_data(struct stage *stage, struct slice bytes, bool last)
{
    (void)stage, (void)bytes, (void)last;
    return STAGE_NEXT;
}

static enum stage_result let_pass(struct stage *stage, enum body_fault fault,
                                  const struct refusal *why)
{
    (void)stage, (void)fault, (void)why;
    return STAGE_NEXT;
}

static const struct stage_ops probe_stage = {
    .name = "the probe",
    .size = sizeof(struct probe),
    .used_by = always,
    .need = unless_fetching,
    .request = {on_head, on_request_data, on_trailers, on_message, NULL},
    .response = {on_head, on_response_data, NULL, on_message, NULL},
    .close = close_probe,
};

/* It stands on both sides of the probe, which is thus never first or last. */
static const struct stage_ops bystander_stage = {
    .name = "a bystander",
    .size = sizeof(struct stage),
    .used_by = always,
    .need = unless_fetching,
    .request = {.head = watch_head, .data = watch_data, .unreadable = let_pass},
    .response = {.head = watch_head, .data = watch_data, .unreadable = let_pass},
};

/* Shows an API's reader the answers that it wants: to leave refused tools out of an MCP server's
 * list, and to learn which repository one of GitHub's ids belongs to. No verdict depends on it, so
 * what cannot be read passes as it is. */
#include "proxy/stages/stages.h"

#include "content/sse.h"
#include "proxy/core/gate.h"
#include "proxy/sandbox/known_api_ids.h"
#include "proxy/stages/api_exchange.h"

enum { ANSWER_BYTES_MAX = 16 << 20 };

struct api_answers {
    struct stage stage;
    struct sse_reader events;
};

static struct api_answers *answers_of(struct stage *stage)
{
    return CONTAINER_OF(stage, struct api_answers, stage);
}

static bool is_used_by(const struct sandbox *sandbox)
{
    return api_rules_stage.used_by(sandbox);
}

static enum stage_need need(const struct exchange *exchange)
{
    const struct api_actions *actions = exchange->flow.actions;

    return actions && actions->api->wants_answers && actions->api->wants_answers(actions)
               ? STAGE_OPTIONAL
               : STAGE_UNNEEDED;
}

static bool allows(void *context, const struct api_action *action)
{
    const struct flow *flow = &((struct exchange *)context)->flow;
    struct request_facts facts;
    struct question question = gate_question(flow->client, &flow->destination, flow, &facts);

    facts.action = action;
    /* The list may have come on the stream of a GET, but calls are posted. */
    if (!flow->request->websocket)
        facts.method = SLICE("POST");
    return judge(&question).action != ACTION_DENY;
}

static void remember(void *context, struct slice id, struct slice meaning)
{
    const struct exchange *exchange = context;

    if (exchange->tls)
        known_ids_put(exchange->flow.client->sandbox, id, meaning);
}

/* Returns what is to go on instead, which is empty if that is the text itself. */
static struct buffer read_answer(struct stage *stage, struct slice text)
{
    struct api_answer answer = {
        stage->exchange->flow.actions, text, {0}, allows, remember, stage->exchange};

    answer.asked->api->read_answer(&answer);
    return answer.edited;
}

static enum stage_result edit_whole(struct stage *stage, struct slice text)
{
    struct buffer edited = read_answer(stage, text);

    if (buffer_length(&edited))
        stage_emit(stage, buffer_slice(&edited));
    buffer_free(&edited);
    return STAGE_NEXT;
}

static enum stage_result edit_events(struct stage *stage, struct slice bytes, bool last)
{
    struct sse_reader *reader = &answers_of(stage)->events;
    struct sse_event event;

    for (enum sse_step step; (step = sse_next(reader, &bytes, &event)) != SSE_MORE;) {
        if (step == SSE_TOO_LARGE)
            return stage_refuse_because(stage, REASON_BAD_RESPONSE,
                                        "an event is larger than 16 MiB");

        struct buffer edited = read_answer(stage, event.data), rewritten = {0};

        if (buffer_length(&edited))
            sse_rewrite(&event, buffer_slice(&edited), &rewritten);
        stage_emit(stage, buffer_length(&edited) ? buffer_slice(&rewritten) : event.raw);
        buffer_free(&edited);
        buffer_free(&rewritten);
    }
    if (last)
        stage_emit(stage, sse_unfinished(reader));
    return STAGE_NEXT;
}

static enum stage_result on_head(struct stage *stage, struct http_head *response,
                                 struct body_plan *plan)
{
    if (response->status != 200)
        return STAGE_NEXT;
    plan->use = api_is_event_stream(response) ? BODY_EDIT : BODY_HOLD;
    plan->limit = ANSWER_BYTES_MAX;
    answers_of(stage)->events.limit = plan->use == BODY_EDIT ? ANSWER_BYTES_MAX : 0;
    return STAGE_NEXT;
}

static enum stage_result on_body(struct stage *stage, struct slice bytes, bool last)
{
    if (answers_of(stage)->events.limit)
        return edit_events(stage, bytes, last);
    return last ? edit_whole(stage, bytes) : STAGE_MORE;
}

static enum stage_result on_message(struct stage *stage, const struct websocket_message *message)
{
    return websocket_is_control(message) ? STAGE_NEXT : edit_whole(stage, message->payload);
}

static enum stage_result pass_unread(struct stage *stage, enum body_fault fault,
                                     const struct refusal *why)
{
    (void)stage, (void)fault, (void)why;
    return STAGE_NEXT;
}

static void close_answers(struct stage *stage)
{
    sse_reader_free(&answers_of(stage)->events);
}

const struct stage_ops api_answers_stage = {
    .name = "a rule on its API",
    .size = sizeof(struct api_answers),
    .used_by = is_used_by,
    .need = need,
    .response = {.head = on_head,
                 .data = on_body,
                 .message = on_message,
                 .unreadable = pass_unread},
    .close = close_answers,
};

/* Requests to models: takes out the provider's tools, keeps them within the limits on tokens and
 * cost, and reads what each reply used as it passes. A WebSocket has one turn after another. */
#include "proxy/stages/stages.h"

#include "api/models/models.h"
#include "content/sse.h"
#include "proxy/stages/api_exchange.h"
#include "proxy/stages/model_charge.h"
#include "proxy/stages/provider_tools.h"

enum { RETRY_MS = 20, WAIT_MAX_MS = 10 * 60 * 1000 };

struct models {
    struct stage stage;
    struct model_turn turn;
    enum model_form form;
    struct timer retry;
    int64_t waiting_since_ms;
    struct buffer removed; /* the names of the tools, for the log */
    struct api_actions message;

    bool sent_aside;  /* a message that is no turn, and which an error may answer */
    bool added_usage; /* the client did not ask for the chunk that has it */
    bool is_stream, is_edited, is_lost;
    bool has_length; /* so the client knows its end by the last byte */
    struct sse_reader events;
    struct buffer body;
};

static struct models *models_of(struct stage *stage)
{
    return CONTAINER_OF(stage, struct models, stage);
}

static bool is_used_by(const struct sandbox *sandbox)
{
    return api_rules_stage.used_by(sandbox);
}

static enum stage_need need(const struct exchange *exchange)
{
    const struct flow *flow = &exchange->flow;
    struct api_request request = api_request_of((struct exchange *)exchange);

    if (flow->actions && api_is_model(flow->actions->api))
        return STAGE_OPTIONAL;
    return provider_apis(request.host) && flow_has_model_limit(flow) &&
                   (!provider_call_is_free(&request) || api_overrides_method(exchange))
               ? STAGE_REQUIRED
               : STAGE_UNNEEDED;
}

static void on_retry(struct timer *timer)
{
    stage_resume(&CONTAINER_OF(timer, struct models, retry)->stage, UPLOAD);
}

static void open_models(struct stage *stage)
{
    timer_init(&models_of(stage)->retry, stage->exchange->flow.worker->loop, on_retry);
}

/* Those in flight may be on any worker, so it looks again soon. */
static enum stage_result wait_for_others(struct models *models)
{
    int64_t now_ms = loop_now_ms(models->stage.exchange->flow.worker->loop);

    if (!models->waiting_since_ms)
        models->waiting_since_ms = now_ms;
    if (now_ms - models->waiting_since_ms > WAIT_MAX_MS)
        return stage_refuse_because(&models->stage, REASON_OVERLOADED,
                                    "requests in flight have held the rest of the budget for 10m");
    timer_set(&models->retry, RETRY_MS);
    return STAGE_WAIT;
}

static void name_removed(struct models *models, unsigned tools)
{
    buffer_clear(&models->removed);
    for (; tools; tools &= tools - 1)
        buffer_printf(&models->removed, "%s%s", buffer_length(&models->removed) ? "," : "",
                      provider_tool_name((enum provider_tool)__builtin_ctz(tools)));
}

/* NULL if what it costs can be known. */
static const char *why_unmetered(const struct model_turn *turn, const struct model_request *details)
{
    return details->bills && model_turn_tools(turn, details) >> TOOL_IMAGE_GENERATION & 1
               ? "the tool image_generation bills without reporting it"
               : details->unmetered;
}

/* Plans the edits in `turn`, and begins it if the request bills. */
static enum stage_result prepare(struct models *models, const struct api_actions *actions,
                                 struct model_turn *turn)
{
    struct exchange *exchange = models->stage.exchange;
    const struct model_request *details = actions->details;
    struct api_request request = api_request_of(exchange);
    enum hold_result result = HOLD_TAKEN;
    struct refusal refusal;
    unsigned removed = 0;

    model_turn_free(turn);
    if (!provider_tools_check(exchange, actions, &turn->edits, &removed, &refusal)) {
        result = HOLD_REFUSED;
    } else if (why_unmetered(turn, details) && flow_has_model_limit(&exchange->flow)) {
        refusal_set(&refusal, REASON_CANNOT_METER, "there is a limit on tokens or cost, and %s",
                    why_unmetered(turn, details));
        result = HOLD_REFUSED;
    } else if (details->bills) {
        result = model_turn_begin(turn, &exchange->flow, actions, &refusal);
    }
    if (result == HOLD_MUST_WAIT)
        return wait_for_others(models);
    models->waiting_since_ms = 0;
    if (result == HOLD_REFUSED)
        return api_refuse(&models->stage, &request, actions, &refusal);
    if (removed || details->bills)
        name_removed(models, removed);
    models->form = details->form;
    models->added_usage = model_edits_ask_for_usage(&turn->edits, details);
    return STAGE_NEXT;
}

static enum stage_result on_request(struct stage *stage, struct http_head *head,
                                    struct body_plan *plan)
{
    struct models *models = models_of(stage);
    const struct api_actions *actions = stage->exchange->flow.actions;

    plan->limit = MODEL_REQUEST_MAX;
    if (!actions || !api_is_model(actions->api))
        return stage_refuse_because(stage, REASON_CANNOT_METER,
                                    "there is a limit on tokens or cost, and this call could bill "
                                    "without reporting it");
    if (!actions->details)
        return STAGE_NEXT;

    enum stage_result result = prepare(models, actions, &models->turn);

    if (result == STAGE_NEXT && model_edits_exist(&models->turn.edits)) {
        plan->use = BODY_EDIT;
        plan->keeps_length = head->framing == FRAMING_LENGTH;
        if (plan->keeps_length)
            http_head_set_length(head, model_edits_length(&models->turn.edits, head->length));
    }
    return result;
}

static void emit(void *stage, struct slice bytes)
{
    stage_emit(stage, bytes);
}

static enum stage_result edit_body(struct stage *stage, struct slice bytes, bool last)
{
    (void)last;
    model_edits_apply(&models_of(stage)->turn.edits, bytes, emit, stage);
    return STAGE_NEXT;
}

static enum stage_result on_client_message(struct stage *stage,
                                           const struct websocket_message *message)
{
    struct models *models = models_of(stage);
    struct api_request request = api_request_of(stage->exchange);
    const struct api *api = stage->exchange->flow.actions->api;
    struct model_turn aside = {0};
    struct refusal refusal;
    struct diag diag;

    request.body = message->payload;
    if (websocket_is_control(message))
        return STAGE_NEXT;
    if (!models->message.count && !api_read(api_bit(api), &request, &models->message, &diag)) {
        judge_explain_unreadable(&models->message, &diag, &refusal);
        api_actions_free(&models->message);
        return flow_has_model_limit(&stage->exchange->flow) ? stage_refuse(stage, &refusal)
                                                            : STAGE_NEXT;
    }

    bool bills = ((const struct model_request *)models->message.details)->bills;
    struct model_turn *turn = bills ? &models->turn : &aside;
    enum stage_result result =
        turn->is_open ? wait_for_others(models) : prepare(models, &models->message, turn);

    if (result == STAGE_NEXT && model_edits_exist(&turn->edits))
        model_edits_apply(&turn->edits, message->payload, emit, stage);
    models->sent_aside |= result == STAGE_NEXT && !bills;
    if (result != STAGE_WAIT)
        api_actions_free(&models->message);
    model_turn_free(&aside);
    return result;
}

static void end_turn(struct models *models, enum turn_end how)
{
    model_turn_end(&models->turn, &models->stage.exchange->flow, how);
}

static enum stage_result on_response(struct stage *stage, struct http_head *head,
                                     struct body_plan *plan)
{
    struct models *models = models_of(stage);

    if (head->status >= 300)
        end_turn(models, TURN_UNBILLED);
    if (!models->turn.is_open)
        return STAGE_NEXT;
    models->is_stream = api_is_event_stream(head);
    models->is_edited = models->is_stream && models->added_usage;
    models->has_length = head->framing == FRAMING_LENGTH && !models->is_edited;
    models->events.limit = MODEL_REQUEST_MAX;
    plan->use = models->is_edited ? BODY_EDIT : BODY_WATCH;
    return STAGE_NEXT;
}

static void read_events(struct models *models, struct slice bytes, bool last)
{
    struct sse_event event;

    for (enum sse_step step; (step = sse_next(&models->events, &bytes, &event)) != SSE_MORE;) {
        models->is_lost |= step == SSE_TOO_LARGE;
        if (step == SSE_TOO_LARGE)
            continue;

        bool is_only_usage = model_reply_read(&models->turn.reply, models->form, event.data);

        if (models->is_edited && !is_only_usage)
            stage_emit(&models->stage, event.raw);
    }
    if (last && models->is_edited)
        stage_emit(&models->stage, sse_unfinished(&models->events));
}

static void drop_body(struct models *models)
{
    flow_return_memory(&models->stage.exchange->flow, buffer_length(&models->body));
    buffer_free(&models->body);
}

static void read_body(struct models *models, struct slice bytes, bool last)
{
    models->is_lost |= buffer_length(&models->body) + bytes.length > MODEL_REQUEST_MAX;
    if (!models->is_lost && flow_take_memory(&models->stage.exchange->flow, bytes.length))
        buffer_append(&models->body, bytes);
    if (last && !models->is_lost)
        model_reply_read(&models->turn.reply, models->form, buffer_slice(&models->body));
    if (last || models->is_lost)
        drop_body(models);
}

/* The charge comes before the client has the end of its reply, and so before its next request. */
static enum stage_result on_reply(struct stage *stage, struct slice bytes, bool last)
{
    struct models *models = models_of(stage);

    (models->is_stream ? read_events : read_body)(models, bytes, last);
    if (models->has_length && !last)
        stage_keep(stage, 1);
    if (last || models->turn.reply.is_over)
        end_turn(models, models->is_lost || (models->is_stream && models->form != FORM_GEMINI)
                             ? TURN_CUT
                             : TURN_WHOLE);
    return STAGE_NEXT;
}

static enum stage_result pass_unread(struct stage *stage, enum body_fault fault,
                                     const struct refusal *why)
{
    (void)stage, (void)fault, (void)why;
    return STAGE_NEXT;
}

static void log_turn(struct models *models)
{
    struct record record = exchange_record(models->stage.exchange, EVENT_REQUEST);

    record.kind = SLICE("turn");
    exchange_log(models->stage.exchange, &record, false);
    model_turn_free(&models->turn);
    buffer_clear(&models->removed);
}

static enum stage_result on_origin_message(struct stage *stage,
                                           const struct websocket_message *message)
{
    struct models *models = models_of(stage);

    if (websocket_is_control(message) || !models->turn.is_open)
        return STAGE_NEXT;
    model_reply_read(&models->turn.reply, models->form, message->payload);
    if (!models->turn.reply.is_over)
        return STAGE_NEXT;

    /* An error does not say which message it answers, so the response may still be going on. */
    bool may_go_on = models->sent_aside && models->turn.reply.has_error && models->turn.hold.count;

    models->turn.reply.has_output |= may_go_on;
    end_turn(models, TURN_WHOLE);
    log_turn(models);
    return may_go_on ? stage_refuse_because(stage, REASON_CANNOT_METER,
                                            "there is a limit on tokens or cost, and an error came "
                                            "that may not be the end of the response")
                     : STAGE_NEXT;
}

/* A request that went before there was a limit has no hold under it. */
static void review(struct stage *stage)
{
    struct models *models = models_of(stage);
    struct flow *flow = &stage->exchange->flow;
    struct refusal refusal;

    if (!models->turn.is_open || !flow_has_model_limit(flow))
        return;
    if (!models->turn.hold.count)
        stage_refuse_because(stage, REASON_REVOKED, "there is now a limit on tokens or cost");
    else if (!hold_can_go_on(&flow->meter, &refusal))
        stage_refuse(stage, &refusal);
}

static void end_with_flow(struct models *models)
{
    end_turn(models, models->stage.exchange->was_sent ? TURN_CUT : TURN_UNBILLED);
}

static void add_to_record(struct stage *stage, struct record *record)
{
    struct models *models = models_of(stage);

    if (record->event != EVENT_REQUEST || slice_equals(record->kind, SLICE("message")))
        return;
    if (!record->kind.length)
        end_with_flow(models);
    record->usage = models->turn.usage;
    record->tools_removed = buffer_slice(&models->removed);
}

static void close_models(struct stage *stage)
{
    struct models *models = models_of(stage);

    end_with_flow(models);
    timer_stop(&models->retry);
    drop_body(models);
    model_turn_free(&models->turn);
    api_actions_free(&models->message);
    sse_reader_free(&models->events);
    buffer_free(&models->removed);
}

const struct stage_ops models_stage = {
    .name = "the metering of models",
    .size = sizeof(struct models),
    .used_by = is_used_by,
    .need = need,
    .open = open_models,
    .request = {.head = on_request, .data = edit_body, .message = on_client_message},
    .response = {.head = on_response,
                 .data = on_reply,
                 .message = on_origin_message,
                 .unreadable = pass_unread},
    .review = review,
    .log = add_to_record,
    .close = close_models,
};

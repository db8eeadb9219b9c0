/* The calls through which a stage acts. */
#include "proxy/core/chain_private.h"

#include <stdarg.h>
#include <stdio.h>

#include "proxy/core/denial.h"
#include "proxy/core/flow_private.h"

void stage_emit(struct stage *stage, struct slice bytes)
{
    buffer_append(&stage->current->emitted, bytes);
    stage->current->has_emitted = true;
}

void stage_keep(struct stage *stage, size_t size)
{
    stage->current->kept = size;
}

struct buffer *stage_edit_held(struct stage *stage)
{
    struct passage *passage = stage->current;
    struct buffer *body = passage->decoder ? &passage->decoded : &passage->input;

    buffer_move(&passage->emitted, body, buffer_length(body));
    passage->has_emitted = true;
    return &passage->emitted;
}

void stage_discard(struct stage *stage)
{
    buffer_consume(&stage->current->input, stage->current->read);
    buffer_clear(&stage->current->decoded);
    stage->current->read = 0;
}

void stage_resume(struct stage *stage, enum direction direction)
{
    stage->passages[direction].waiting = false;
    stage->passages[direction].resumed = true;
    flow_pump_later(&stage->exchange->flow);
}

void stage_step_aside(struct stage *stage)
{
    const struct flow *flow = &stage->exchange->flow;

    for (size_t i = 0; flow->worker->stages[i]; i++)
        if (flow->worker->stages[i] == stage->ops)
            flow->chain->present &= ~(UINT32_C(1) << i);
}

enum stage_result stage_refuse(struct stage *stage, const struct refusal *why)
{
    flow_fail(&stage->exchange->flow, why);
    return STAGE_ANSWERED;
}

enum stage_result stage_refuse_because(struct stage *stage, enum reason reason, const char *format,
                                       ...)
{
    char message[sizeof(stage->exchange->flow.refusal.message)];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    flow_abort(&stage->exchange->flow, reason, "%s", message);
    return STAGE_ANSWERED;
}

enum stage_result stage_reply(struct stage *stage, const struct refusal *why,
                              struct http_head *response, struct slice body)
{
    struct exchange *exchange = stage->exchange;

    if (!exchange->flow.closed) {
        exchange->reply = xcalloc(1, sizeof(*exchange->reply));
        denial_make_own(exchange->reply, why, &exchange->request, response, body);
    }
    http_head_free(response);
    return stage_refuse(stage, why ? why : &(struct refusal){0});
}

void stage_reply_message(struct stage *stage, struct slice text)
{
    websocket_write(&stage->passages[DOWNLOAD].next->input,
                    &(struct websocket_message){.opcode = WEBSOCKET_TEXT, .payload = text});
    flow_pump_later(&stage->exchange->flow);
}

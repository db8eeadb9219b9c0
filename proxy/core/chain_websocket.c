/* A WebSocket's way through one stage: frames are gathered into a message, and each message that
 * the stage lets go is written as one frame. */
#include "proxy/core/chain_private.h"

#include <stdio.h>

#include "common/units.h"

void chain_upgrade(struct chain *chain)
{
    for (enum direction direction = UPLOAD; direction <= DOWNLOAD; direction++) {
        for (struct passage *at = chain->first[direction]; at; at = at->next) {
            const struct stage_ops *ops = at->stage ? at->stage->ops : NULL;

            /* Both ways, so that a reply never lands in the middle of a frame. */
            at->state = ops && (ops->request.message || ops->response.message) ? PASSAGE_IN_MESSAGES
                                                                               : PASSAGE_IN_BODY;
            at->messages.limit = at->plan.limit ? at->plan.limit : MESSAGE_LIMIT_DEFAULT;
            at->plan = (struct body_plan){.name = "a WebSocket message"};
            at->input_ended = false;
        }
    }
}

static void refuse_message(struct passage *passage, enum body_fault fault)
{
    char limit[SIZE_TEXT_SIZE], problem[SIZE_TEXT_SIZE + 32] = "its frames break RFC 6455";
    struct refusal why;

    if (fault == BODY_TOO_LARGE)
        snprintf(problem, sizeof(problem), "it is larger than %s",
                 size_format(passage->messages.limit, limit));
    passage_report(passage, fault, problem, &why);
    stage_refuse(passage->stage, &why);
}

/* False if no whole message has come. */
static bool read_message(struct passage *passage)
{
    struct slice input = buffer_slice(&passage->input);
    enum websocket_read result = websocket_read(&passage->messages, &input);

    buffer_consume(&passage->input, buffer_length(&passage->input) - input.length);
    if (buffer_length(&passage->input) == 0)
        buffer_free(&passage->input);
    if (result == WEBSOCKET_MALFORMED || result == WEBSOCKET_TOO_LARGE)
        refuse_message(passage, result == WEBSOCKET_MALFORMED ? BODY_MALFORMED : BODY_TOO_LARGE);
    return result == WEBSOCKET_MESSAGE;
}

bool passage_step_messages(struct passage *passage)
{
    enum stage_result result = STAGE_NEXT;

    if (!passage->has_message && !read_message(passage)) {
        if (passage->input_ended)
            passage->state = PASSAGE_AT_TRAILERS;
        return passage->input_ended;
    }

    struct websocket_message message = passage->messages.message;

    passage->resumed = passage->has_emitted = false;
    if (passage->ops->message)
        result = passage->ops->message(passage->stage, &message);
    passage->has_message = result == STAGE_WAIT;
    if (passage->has_emitted)
        message.payload = buffer_slice(&passage->emitted);
    if (passage_note(passage, result))
        websocket_write(&passage->next->input, &message);
    buffer_free(&passage->emitted);
    return true;
}

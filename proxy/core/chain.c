/* Moves heads, bytes and trailers from passage to passage, and out to the flow. */
#include "proxy/core/chain_private.h"

#include <stdlib.h>

#include "proxy/core/exchange_private.h"
#include "proxy/core/flow_private.h"

enum {
    CLIENT_CHECK_MS = 500,
    MEMORY_UNIT = 16 * 1024,
    WORK_PER_TURN = 128 * 1024, /* a held or compressed body must not keep the worker to itself */
};

/* A client whose request waits is not being read from, so its leaving has to be looked for. */
static void check_client(struct timer *timer)
{
    struct chain *chain = CONTAINER_OF(timer, struct chain, client_check);

    if (!chain_is_waiting(chain) || chain->exchange->phase != PHASE_IN_STAGES)
        return;
    if (stream_peer_has_left(chain->exchange->flow.client->stream))
        exchange_hang_up(chain->exchange);
    else
        timer_set(timer, CLIENT_CHECK_MS);
}

static void go_on(struct task *task)
{
    flow_pump_later(&CONTAINER_OF(task, struct chain, next_turn)->exchange->flow);
}

struct chain *chain_new(struct exchange *exchange)
{
    struct chain *chain = exchange->flow.chain = xcalloc(1, sizeof(*chain));

    chain->exchange = exchange;
    chain->next_turn.run = go_on;
    for (enum direction direction = UPLOAD; direction <= DOWNLOAD; direction++) {
        chain->first[direction] = &chain->exits[direction];
        chain->exits[direction].direction = direction;
    }
    timer_init(&chain->client_check, exchange->flow.worker->loop, check_client);
    flow_wake_within(&exchange->flow, exchange->flow.idle_timeout_ms);
    return chain;
}

static void passage_free(struct passage *passage)
{
    buffer_free(&passage->input);
    buffer_free(&passage->decoded);
    buffer_free(&passage->emitted);
    decoder_free(passage->decoder);
    websocket_reader_free(&passage->messages);
}

void chain_free(struct chain *chain)
{
    for (struct stage *stage; (stage = chain->first[UPLOAD]->stage);) {
        chain->first[UPLOAD] = chain->first[UPLOAD]->next;
        if (stage->ops->close)
            stage->ops->close(stage);
        passage_free(&stage->passages[UPLOAD]);
        passage_free(&stage->passages[DOWNLOAD]);
        free(stage->passages);
        free(stage);
    }
    passage_free(&chain->exits[UPLOAD]);
    passage_free(&chain->exits[DOWNLOAD]);
    flow_return_memory(&chain->exchange->flow, chain->memory);
    timer_stop(&chain->client_check);
    loop_cancel(chain->exchange->flow.worker->loop, &chain->next_turn);
    http_head_free(&chain->response);
    free(chain);
}

struct http_head *passage_head(const struct passage *passage)
{
    struct exchange *exchange = passage->stage->exchange;

    return passage->direction == UPLOAD ? &exchange->request : &exchange->flow.chain->response;
}

void passage_release_head(struct passage *passage)
{
    passage->next->state = PASSAGE_AT_HEAD;
}

void passage_release(struct passage *passage, size_t size)
{
    buffer_move(&passage->next->input, &passage->input, size);
    passage->read -= size < passage->read ? size : passage->read;
}

bool passage_note(struct passage *passage, enum stage_result result)
{
    struct chain *chain = passage->stage->exchange->flow.chain;

    passage->waiting = result == STAGE_WAIT && !passage->resumed;
    if (passage->waiting)
        timer_set(&chain->client_check, CLIENT_CHECK_MS);
    return result == STAGE_NEXT && !chain->exchange->flow.closed;
}

static void step_head(struct passage *passage)
{
    struct http_head *head = passage_head(passage);
    const struct stage_ops *ops = passage->stage->ops;

    passage->plan = (struct body_plan){
        .name = passage->direction == UPLOAD ? "the request's body" : "the response's body"};
    passage->resumed = false;
    if (passage->ops->head &&
        !passage_note(passage, passage->ops->head(passage->stage, head, &passage->plan)))
        return;
    if (head->websocket && !head->status && (ops->request.message || ops->response.message))
        http_fields_remove(&head->fields, SLICE("sec-websocket-extensions"));
    passage_begin_body(passage);
}

static void step_trailers(struct passage *passage)
{
    struct http_fields *trailers =
        &passage->stage->exchange->flow.lanes[passage->direction].trailers;

    passage->resumed = false;
    if (trailers->count && passage->ops->trailers &&
        !passage_note(passage, passage->ops->trailers(passage->stage, trailers)))
        return;
    passage->state = PASSAGE_DONE;
    passage->next->input_ended = true;
}

static size_t backlog(const struct passage *passage)
{
    return buffer_length(&passage->input) - passage->read;
}

static bool step(struct passage *passage)
{
    if (passage->waiting || backlog(passage->next) >= BACKLOG_MAX)
        return false;
    passage->stage->current = passage;
    switch (passage->state) {
    case PASSAGE_AT_HEAD:
        step_head(passage);
        return true;
    case PASSAGE_IN_BODY:
        return passage_step_body(passage);
    case PASSAGE_IN_MESSAGES:
        return passage_step_messages(passage);
    case PASSAGE_AT_TRAILERS:
        step_trailers(passage);
        return true;
    default:
        return false;
    }
}

static bool step_exit(struct chain *chain, struct passage *exit)
{
    struct flow *flow = &chain->exchange->flow;

    if (exit->state == PASSAGE_AT_HEAD) {
        if (exit->direction == UPLOAD && chain_open_next(chain))
            return true;
        exit->state = PASSAGE_IN_BODY;
        if (exit->direction == UPLOAD)
            exchange_advance(chain->exchange);
        else
            exchange_pass_response(chain->exchange, &chain->response);
        return true;
    }
    if (exit->state != PASSAGE_IN_BODY)
        return false;
    if (buffer_length(&exit->input) == 0) {
        buffer_free(&exit->input);
        if (!exit->input_ended)
            return false;
        exit->state = PASSAGE_DONE;
        flow_pump_later(flow);
        return true;
    }
    if (!flow_lane_has_room(flow, exit->direction))
        return false;

    struct slice part = slice_take(buffer_slice(&exit->input), IO_READ_SIZE);

    flow_accept(flow, exit->direction, part);
    buffer_consume_and_release(&exit->input, part.length);
    chain->work += part.length;
    return true;
}

/* What the chain holds counts against the sandbox's share. */
static void charge_memory(struct chain *chain)
{
    size_t size = 0;

    for (enum direction direction = UPLOAD; direction <= DOWNLOAD; direction++)
        for (const struct passage *at = chain->first[direction]; at; at = at->next)
            size += buffer_length(&at->input) + buffer_length(&at->decoded) +
                    buffer_length(&at->emitted) + buffer_length(&at->messages.data) +
                    (at->decoder ? decoder_memory(at->decoder) : 0);
    size -= size % MEMORY_UNIT;
    if (size < chain->memory)
        flow_return_memory(&chain->exchange->flow, chain->memory - size);
    else if (size > chain->memory &&
             !flow_take_memory(&chain->exchange->flow, size - chain->memory))
        return;
    chain->memory = size;
}

void chain_pump(struct chain *chain, enum direction direction)
{
    const struct flow *flow = &chain->exchange->flow;
    uint64_t enough = chain->work + WORK_PER_TURN;
    bool moved = true;

    if (chain->pumping[direction] || flow->lanes[direction].ended)
        return;
    chain->pumping[direction] = true;
    while (moved && !flow->closed && chain->work < enough) {
        struct passage *passage = chain->first[direction];

        moved = false;
        passage->input_ended = flow->lanes[direction].ending;
        for (; passage->stage && !flow->closed; passage = passage->next)
            moved |= step(passage);
        moved |= !flow->closed && step_exit(chain, passage);
    }
    if (!flow->closed)
        charge_memory(chain);
    chain->pumping[direction] = false;
    if (moved && !flow->closed)
        loop_defer_slow_fairly(flow->worker->loop, &chain->next_turn, &flow->share->slow_round);
}

static bool is_skipped(const struct passage *passage)
{
    for (; passage; passage = passage->next)
        if (passage->state != PASSAGE_IN_BODY || passage->plan.use != BODY_SKIP ||
            buffer_length(&passage->input))
            return false;
    return true;
}

void chain_data(struct chain *chain, enum direction direction, struct slice bytes)
{
    struct flow *flow = &chain->exchange->flow;

    if (is_skipped(chain->first[direction])) {
        flow_accept(flow, direction, bytes);
        return;
    }
    flow->moved_ms = loop_now_ms(flow->worker->loop);
    buffer_append(&chain->first[direction]->input, bytes);
    chain_pump(chain, direction);
}

bool chain_has_room(const struct chain *chain, enum direction direction)
{
    const struct passage *first = chain->first[direction];

    return is_skipped(first) ? flow_lane_has_room(&chain->exchange->flow, direction)
                             : backlog(first) < BACKLOG_MAX;
}

bool chain_is_done(const struct chain *chain, enum direction direction)
{
    return chain->exits[direction].state == PASSAGE_DONE;
}

bool chain_is_waiting(const struct chain *chain)
{
    for (const struct passage *at = chain->first[UPLOAD]; at->stage; at = at->next)
        if (at->waiting || at->stage->passages[DOWNLOAD].waiting)
            return true;
    return false;
}

static bool sees_responses(const struct chain *chain)
{
    for (const struct passage *at = chain->first[DOWNLOAD]; at->stage; at = at->next)
        if (at->ops->head || at->ops->trailers)
            return true;
    return false;
}

void chain_respond(struct chain *chain, struct http_head *response)
{
    if (response->status >= 200 && !sees_responses(chain)) {
        chain->first[DOWNLOAD] = &chain->exits[DOWNLOAD];
        chain->exits[DOWNLOAD].state = PASSAGE_IN_BODY;
        exchange_pass_response(chain->exchange, response);
        return;
    }
    http_head_free(&chain->response);
    http_head_copy_response(&chain->response, response);
    if (response->status >= 200 || response->status == 101) {
        chain->first[DOWNLOAD]->state = PASSAGE_AT_HEAD;
        chain_pump(chain, DOWNLOAD);
        return;
    }
    for (const struct passage *at = chain->first[DOWNLOAD]; at->stage; at = at->next)
        if (at->stage->ops->interim)
            at->stage->ops->interim(at->stage, &chain->response);
    exchange_pass_response(chain->exchange, &chain->response);
}

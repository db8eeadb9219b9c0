#include "proxy/core/fetch.h"

#include <stdio.h>

#include "common/units.h"
#include "proxy/core/chain_private.h"
#include "proxy/core/exchange_private.h"

static struct fetch *fetch_of(struct leg *leg)
{
    return CONTAINER_OF(leg, struct fetch, leg);
}

static void fail(struct fetch *fetch, const char *problem)
{
    struct flow *flow = &fetch->exchange->flow;

    flow_abort(flow, REASON_BAD_RESPONSE, "the answer of %s %s", flow->destination.host.text,
               problem);
}

static void take_head(struct leg *leg, const struct http_head *response)
{
    struct fetch *fetch = fetch_of(leg);
    enum coding coding = head_coding(response);

    if (response->status < 200)
        return;
    http_head_copy_response(&fetch->response, response);
    if (coding == CODING_UNKNOWN)
        fail(fetch, "is in a coding that cannot be read");
    else if (coding != CODING_IDENTITY)
        fetch->decoder = decoder_new(coding);
}

static bool take_data(struct leg *leg, struct slice bytes)
{
    struct fetch *fetch = fetch_of(leg);
    enum decode result = DECODE_OK;
    char limit[SIZE_TEXT_SIZE], problem[SIZE_TEXT_SIZE + 32];

    if (!fetch->decoder)
        buffer_append(&fetch->body, bytes);
    while (fetch->decoder && (bytes.length || decoder_has_output(fetch->decoder)) &&
           result == DECODE_OK && buffer_length(&fetch->body) <= fetch->limit)
        result = decoder_step(fetch->decoder, &bytes, &fetch->body);

    size_t size = buffer_length(&fetch->body);

    if (result != DECODE_OK) {
        fail(fetch, "cannot be decoded");
    } else if (size > fetch->limit) {
        snprintf(problem, sizeof(problem), "is larger than %s", size_format(fetch->limit, limit));
        fail(fetch, problem);
    } else if (flow_take_memory(&fetch->stage->exchange->flow, size - fetch->memory)) {
        fetch->memory = size;
    }
    return true;
}

static void take_end(struct leg *leg, const struct http_fields *trailers, bool clean)
{
    struct fetch *fetch = fetch_of(leg);

    (void)trailers;
    if (!clean || (fetch->decoder && !decoder_is_complete(fetch->decoder)))
        fail(fetch, "was cut short");
}

static void release(struct leg *leg, enum ending ending)
{
    struct fetch *fetch = fetch_of(leg);

    (void)ending;
    fetch->failure = fetch->exchange->flow.refusal;
    fetch->exchange = NULL;
    fetch->done = true;
    stage_resume(fetch->stage, fetch->waiting);
}

enum stage_result stage_fetch(struct stage *stage, struct fetch *fetch,
                              const struct destination *destination, bool tls,
                              struct http_head *request, size_t limit)
{
    static const struct leg_ops ops = {
        .head = take_head, .data = take_data, .end = take_end, .release = release};

    if (stage->exchange->is_fetch)
        return stage_refuse_because(stage, REASON_BAD_REQUEST, "a fetch may not fetch");
    *fetch = (struct fetch){
        .leg.ops = &ops, .stage = stage, .waiting = stage->current->direction, .limit = limit};
    fetch->exchange = exchange_new(stage->exchange->flow.client, &fetch->leg, request);
    fetch->exchange->flow.destination = *destination;
    fetch->exchange->tls = tls;
    fetch->exchange->is_fetch = true;
    exchange_advance(fetch->exchange);
    flow_end(&fetch->exchange->flow, UPLOAD, NULL, true);
    return STAGE_WAIT;
}

void fetch_free(struct fetch *fetch)
{
    if (fetch->exchange) {
        flow_abort(&fetch->exchange->flow, REASON_CLIENT_CLOSED, "it is no longer needed");
        flow_part(&fetch->exchange->flow, UPLOAD);
    }
    if (fetch->stage)
        flow_return_memory(&fetch->stage->exchange->flow, fetch->memory);
    decoder_free(fetch->decoder);
    http_head_free(&fetch->response);
    buffer_free(&fetch->body);
    *fetch = (struct fetch){0};
}

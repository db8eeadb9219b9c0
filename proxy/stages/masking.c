/* Overwrites secrets in what their hosts send back. That is done for every request to such a host,
 * since the origin may show what an earlier one gave it. */
#include "proxy/stages/stages.h"

#include <stdlib.h>

#include "content/grpc.h"
#include "proxy/sandbox/sandbox_secrets.h"
#include "secrets/mask.h"

struct masking {
    struct stage stage;
    /* One for each set of secrets, which is held. The first `sent_count` are those in force when
     * the request left, and stay even when their values have been replaced. */
    struct masker *maskers;
    size_t count, sent_count;
    struct grpc_reader grpc;
    bool is_grpc;
};

static struct masking *masking_of(struct stage *stage)
{
    return CONTAINER_OF(stage, struct masking, stage);
}

static enum stage_need need(const struct exchange *exchange)
{
    return sandbox_has_secret_for(exchange->flow.client->sandbox, &exchange->flow.destination)
               ? STAGE_OPTIONAL
               : STAGE_UNNEEDED;
}

static void drop_last(struct masking *masking)
{
    struct masker *masker = &masking->maskers[--masking->count];

    secrets_free((struct secrets *)masker->secrets);
    masker_free(masker);
}

static void take_secrets(struct stage *stage)
{
    struct masking *masking = masking_of(stage);
    const struct destination *to = &stage->exchange->flow.destination;

    while (masking->count > masking->sent_count && !masking->maskers[masking->count - 1].held)
        drop_last(masking);
    for (const struct sandbox *owner = stage_sandbox(stage); owner; owner = owner->parent) {
        uint64_t chosen = secrets_for(owner->secrets, &to->host, to->port);

        for (size_t i = 0; i < masking->count; i++)
            chosen = masking->maskers[i].secrets == owner->secrets ? 0 : chosen;
        if (!chosen)
            continue;
        masking->maskers =
            xreallocarray(masking->maskers, masking->count + 1, sizeof(struct masker));
        masking->maskers[masking->count++] =
            (struct masker){.secrets = secrets_hold(owner->secrets), .chosen = chosen};
    }
    if (stage->exchange->phase < PHASE_SENT)
        masking->sent_count = masking->count;
}

static enum stage_result on_request(struct stage *stage, struct http_head *request,
                                    struct body_plan *plan)
{
    (void)stage, (void)plan;
    http_fields_set(&request->fields, SLICE("Accept-Encoding"), SLICE("identity"));
    if (http_is_grpc(request))
        http_fields_set(&request->fields, SLICE("grpc-accept-encoding"), SLICE("identity"));
    return STAGE_NEXT;
}

static void mask_in_head(const struct masking *masking, struct http_fields *owner,
                         struct slice *text)
{
    for (size_t i = 0; i < masking->count; i++) {
        struct buffer masked = {0};

        if (mask_text(masking->maskers[i].secrets, masking->maskers[i].chosen, *text, &masked))
            *text = http_fields_keep(owner, buffer_slice(&masked));
        buffer_free(&masked);
    }
}

static enum stage_result mask_fields(struct stage *stage, struct http_fields *fields)
{
    for (size_t i = 0; i < fields->count; i++) {
        mask_in_head(masking_of(stage), fields, &fields->items[i].name);
        mask_in_head(masking_of(stage), fields, &fields->items[i].value);
    }
    return STAGE_NEXT;
}

static void mask_head(struct stage *stage, struct http_head *response)
{
    mask_in_head(masking_of(stage), &response->fields, &response->phrase);
    mask_fields(stage, &response->fields);
}

static enum stage_result on_response(struct stage *stage, struct http_head *response,
                                     struct body_plan *plan)
{
    mask_head(stage, response);
    masking_of(stage)->is_grpc = http_is_grpc(response);
    plan->use = BODY_EDIT;
    plan->keeps_length = true;
    return STAGE_NEXT;
}

static void emit_masked(struct masking *masking, struct slice bytes, bool last)
{
    for (size_t i = 0; i < masking->count; i++)
        bytes = masker_feed(&masking->maskers[i], bytes, last);
    stage_emit(&masking->stage, bytes);
}

static enum stage_result mask_body(struct stage *stage, struct slice bytes, bool last)
{
    struct masking *masking = masking_of(stage);
    size_t whole = masking->is_grpc ? grpc_read(&masking->grpc, bytes) : 0;

    if (masking->grpc.compressed)
        return stage_refuse_because(stage, REASON_BAD_RESPONSE,
                                    "masking of secrets cannot read a compressed gRPC message");
    if (whole)
        emit_masked(masking, slice_take(bytes, whole), true);
    emit_masked(masking, slice_skip(bytes, whole), last);
    return STAGE_NEXT;
}

static enum stage_result mask_message(struct stage *stage, const struct websocket_message *message)
{
    emit_masked(masking_of(stage), message->payload, true);
    return STAGE_NEXT;
}

static void close_masking(struct stage *stage)
{
    while (masking_of(stage)->count)
        drop_last(masking_of(stage));
    free(masking_of(stage)->maskers);
}

const struct stage_ops masking_stage = {
    .name = "masking of secrets",
    .size = sizeof(struct masking),
    .used_by = sandbox_has_secrets,
    .need = need,
    .open = take_secrets,
    .request = {.head = on_request},
    .response = {.head = on_response,
                 .data = mask_body,
                 .trailers = mask_fields,
                 .message = mask_message},
    .interim = mask_head,
    .review = take_secrets,
    .close = close_masking,
};

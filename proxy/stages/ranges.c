/* Keeps a client from reading an echoed secret in ranges too short for masking to recognise. The
 * origin is asked for more than the client wants, and the range is cut from that once it is masked.
 * If the request carries a secret that is the whole body; otherwise, a margin on either side. */
#include "proxy/stages/stages.h"

#include "proxy/sandbox/sandbox_secrets.h"
#include "proxy/wire/http_range.h"
#include "secrets/secrets.h"

/* No encoding of a secret that masking knows is longer. */
enum { MARGIN = 8 * SECRET_LONGEST };

struct ranges {
    struct stage stage;
    struct http_range wanted, asked;
    bool wants_range, asks_range;
    struct slice validator; /* from If-Range */
    uint64_t skip, left;    /* in the origin's body */
    bool ends_early;
};

static struct ranges *ranges_of(struct stage *stage)
{
    return CONTAINER_OF(stage, struct ranges, stage);
}

static enum stage_need need(const struct exchange *exchange)
{
    return sandbox_has_secret_for(exchange->flow.client->sandbox, &exchange->flow.destination)
               ? STAGE_OPTIONAL
               : STAGE_UNNEEDED;
}

/* A signature does not count: AWS's clients download in ranges, and the key is not sent. */
static bool carries_secret(const struct stage *stage, const struct http_head *request)
{
    const struct sandbox *sandbox = stage_sandbox(stage);
    uint64_t carried =
        sandbox_secrets_carried(sandbox, &stage->exchange->flow.destination, request);

    return carried && carried & ~sandbox->secrets->aws;
}

static struct http_range widen(struct http_range range)
{
    range.first -= range.first < MARGIN ? range.first : MARGIN;
    if (range.suffix)
        range.suffix += MARGIN;
    else if (range.last != RANGE_OPEN)
        range.last += MARGIN;
    return range;
}

static enum stage_result on_request(struct stage *stage, struct http_head *request,
                                    struct body_plan *plan)
{
    struct ranges *ranges = ranges_of(stage);
    struct http_fields *fields = &request->fields;

    (void)plan;
    ranges->wants_range =
        http_method_is(request, SLICE("GET")) &&
        http_range_parse(http_fields_get(fields, SLICE("range")), &ranges->wanted);
    ranges->asks_range = ranges->wants_range && !carries_secret(stage, request);
    ranges->validator = http_fields_get(fields, SLICE("if-range"));
    http_fields_remove(fields, SLICE("range"));
    http_fields_remove(fields, SLICE("request-range"));
    if (ranges->asks_range) {
        ranges->asked = widen(ranges->wanted);
        http_range_request(request, &ranges->asked);
    } else {
        http_fields_remove(fields, SLICE("if-range"));
    }
    return STAGE_NEXT;
}

/* RFC 9110, section 13.1.5. */
static bool is_same_version(const struct ranges *ranges, const struct http_fields *fields)
{
    return ranges->validator.length == 0 ||
           (!slice_starts_with(ranges->validator, SLICE("W/")) &&
            (slice_equals(ranges->validator, http_fields_get(fields, SLICE("etag"))) ||
             slice_equals(ranges->validator, http_fields_get(fields, SLICE("last-modified")))));
}

/* True if the origin sent just what it was asked for. */
static bool read_partial(const struct ranges *ranges, const struct http_head *response,
                         struct http_span *sent)
{
    struct http_span asked;

    return ranges->asks_range && response->framing == FRAMING_LENGTH &&
           http_span_parse(http_fields_get(&response->fields, SLICE("content-range")), sent) &&
           http_range_resolve(&ranges->asked, sent->total, &asked) && asked.first == sent->first &&
           asked.length == sent->length && sent->length == response->length;
}

static enum stage_result refuse_unsatisfiable(struct stage *stage, uint64_t total)
{
    struct http_head response = {.status = 416};

    http_span_answer(&response, &(struct http_span){.total = total});
    return stage_reply(stage, NULL, &response, SLICE(""));
}

static enum stage_result on_response(struct stage *stage, struct http_head *response,
                                     struct body_plan *plan)
{
    struct ranges *ranges = ranges_of(stage);
    struct http_span sent = {.length = response->length, .total = response->length}, wanted;

    if (response->status == 206 && response->framing != FRAMING_NONE) {
        if (!read_partial(ranges, response, &sent))
            return stage_refuse_because(stage, REASON_BAD_RESPONSE,
                                        "%s sent a part of a body in which a secret could not be "
                                        "masked; ask for all of it, or for one Range",
                                        stage->exchange->flow.destination.host.text);
    } else if (response->status != 200 || response->framing != FRAMING_LENGTH ||
               !ranges->wants_range || !is_same_version(ranges, &response->fields)) {
        return STAGE_NEXT;
    }
    if (!http_range_resolve(&ranges->wanted, sent.total, &wanted))
        return refuse_unsatisfiable(stage, sent.total);
    ranges->skip = wanted.first - sent.first;
    ranges->left = wanted.length;
    /* A short rest is read, so that the connection can be used again. */
    ranges->ends_early = sent.length - ranges->skip - wanted.length > MARGIN;
    response->status = 206;
    response->phrase = http_phrase(response->status);
    http_span_answer(response, &wanted);
    plan->use = BODY_EDIT;
    plan->keeps_length = true;
    return STAGE_NEXT;
}

static enum stage_result cut_range(struct stage *stage, struct slice bytes, bool last)
{
    struct ranges *ranges = ranges_of(stage);
    size_t skipped = ranges->skip < bytes.length ? (size_t)ranges->skip : bytes.length;

    (void)last;
    bytes = slice_skip(bytes, skipped);
    bytes.length = ranges->left < bytes.length ? (size_t)ranges->left : bytes.length;
    ranges->skip -= skipped;
    ranges->left -= bytes.length;
    stage_emit(stage, bytes);
    return ranges->left == 0 && ranges->ends_early ? STAGE_ANSWERED : STAGE_NEXT;
}

const struct stage_ops ranges_stage = {
    .name = "masking of secrets",
    .size = sizeof(struct ranges),
    .used_by = sandbox_has_secrets,
    .need = need,
    .request = {.head = on_request},
    .response = {.head = on_response, .data = cut_range},
};

/* Signs again, with the real keys, a request that the sandbox signed with an --aws secret's
 * placeholders. It is the last stage, since a signature covers what the others change. */
#include "proxy/stages/stages.h"

#include <stdlib.h>

#include "common/clock.h"
#include "proxy/sandbox/sandbox_secrets.h"
#include "secrets/aws.h"

#define PAYLOAD_HASH SLICE("x-amz-content-sha256")

struct signing {
    struct stage stage;
    struct http_fields codings; /* put aside while the body is held */
};

static struct signing *signing_of(struct stage *stage)
{
    return CONTAINER_OF(stage, struct signing, stage);
}

static bool used_by(const struct sandbox *sandbox)
{
    return sandbox->secrets && sandbox->secrets->aws;
}

static const struct secret *find_signer(const struct exchange *exchange)
{
    return sandbox_secrets_signer(exchange->flow.client->sandbox, &exchange->flow.destination,
                                  &exchange->request);
}

static enum stage_need need(const struct exchange *exchange)
{
    return exchange->tls && find_signer(exchange) ? STAGE_OPTIONAL : STAGE_UNNEEDED;
}

/* The caller frees the list. */
static struct aws_field *list_fields(const struct http_head *request, size_t *count)
{
    struct aws_field *list = xcalloc(request->fields.count + 1, sizeof(*list));

    list[0] = (struct aws_field){SLICE("host"), request->authority};
    *count = 1;
    for (size_t i = 0; i < request->fields.count; i++) {
        const struct http_field *field = &request->fields.items[i];

        if (!slice_equals_nocase(field->name, SLICE("host")))
            list[(*count)++] = (struct aws_field){field->name, field->value};
    }
    return list;
}

static enum stage_result sign(struct stage *stage, struct slice payload_hash)
{
    struct http_head *head = &stage->exchange->request;
    const struct secret *secret = find_signer(stage->exchange);
    char now[AWS_TIME_SIZE];
    struct aws_request request = {.method = head->method,
                                  .target = head->target,
                                  .time = aws_format_time(clock_wall_ms(), now),
                                  .payload_hash = payload_hash};
    struct aws_authorization given;
    struct buffer value = {0};

    if (!secret || !secret_is_usable(secret) ||
        !aws_parse_authorization(http_fields_get(&head->fields, SLICE("authorization")), &given))
        return stage_refuse_because(stage, REASON_SECRET_UNAVAILABLE,
                                    "the AWS keys changed or expired while the request's body "
                                    "came; send it again");
    http_fields_set(&head->fields, SLICE("X-Amz-Date"), request.time);
    http_fields_remove(&head->fields, SLICE("x-amz-security-token"));
    if (secret->aws.session_token.length)
        http_fields_set_sensitive(&head->fields, SLICE("X-Amz-Security-Token"),
                                  secret->aws.session_token);

    struct aws_field *fields = list_fields(head, &request.field_count);

    request.fields = fields;
    aws_sign(secret, &given, &request, &value);
    http_fields_set_sensitive(&head->fields, SLICE("Authorization"), buffer_slice(&value));
    buffer_free(&value);
    free(fields);
    return STAGE_NEXT;
}

static enum stage_result on_request(struct stage *stage, struct http_head *request,
                                    struct body_plan *plan)
{
    struct slice hash = http_fields_get(&request->fields, PAYLOAD_HASH);

    if (slice_starts_with(hash, SLICE("STREAMING-AWS4-")))
        return stage_refuse_because(stage, REASON_UNREADABLE_REQUEST,
                                    "a body whose chunks are each signed cannot be signed again; "
                                    "turn off payload signing in the AWS SDK");
    if (hash.length)
        return sign(stage, hash);

    /* The hash is that of the body as it is sent, which the chain must therefore not decode. */
    for (size_t i = 0; i < request->fields.count; i++)
        if (slice_equals_nocase(request->fields.items[i].name, SLICE("content-encoding")))
            http_fields_add(&signing_of(stage)->codings, request->fields.items[i].name,
                            request->fields.items[i].value);
    http_fields_remove(&request->fields, SLICE("content-encoding"));
    *plan = (struct body_plan){
        .use = BODY_HOLD, .limit = MESSAGE_LIMIT_DEFAULT, .name = "a request to AWS"};
    return STAGE_NEXT;
}

static enum stage_result on_request_body(struct stage *stage, struct slice body, bool last)
{
    struct buffer hash = {0};

    if (!last)
        return STAGE_MORE;
    http_fields_copy(&stage->exchange->request.fields, &signing_of(stage)->codings);
    aws_hash(&hash, body);

    enum stage_result result = sign(stage, buffer_slice(&hash));

    buffer_free(&hash);
    return result;
}

/* S3 was asked for a wider range than the client gets, and any checksum is of that. */
static enum stage_result on_response(struct stage *stage, struct http_head *response,
                                     struct body_plan *plan)
{
    const struct slice prefix = SLICE("x-amz-checksum-");

    (void)stage, (void)plan;
    for (size_t i = 0; response->status == 206 && i < response->fields.count;) {
        struct slice name = response->fields.items[i].name;

        if (slice_equals_nocase(slice_take(name, prefix.length), prefix))
            http_fields_remove(&response->fields, name);
        else
            i++;
    }
    return STAGE_NEXT;
}

static void close_signing(struct stage *stage)
{
    http_fields_free(&signing_of(stage)->codings);
}

const struct stage_ops aws_signing_stage = {
    .name = "signing for AWS",
    .size = sizeof(struct signing),
    .used_by = used_by,
    .need = need,
    .request = {.head = on_request, .data = on_request_body},
    .response = {.head = on_response},
    .close = close_signing,
};

#include "proxy/core/denial.h"

#include <stdio.h>

#include "common/text.h"
#include "proxy/wire/http1.h"

static void add_member(struct buffer *body, const char *name, const char *value)
{
    buffer_printf(body, "%c\"%s\":", buffer_length(body) ? ',' : '{', name);
    text_json(body, slice_of(value));
}

/* One line of JSON with an `error` key, labelled as text, is what the most tools show. */
static void make_plain(struct denial *denial, const struct refusal *refusal,
                       const struct client *client, const struct destination *destination,
                       const char *error)
{
    struct buffer *body = &denial->body, value = {0};

    add_member(body, "error", error);
    add_member(body, "reason", reason_name(refusal->reason));
    if (destination->host.length) {
        add_member(body, "host", destination->host.text);
        buffer_printf(body, ",\"port\":%u", destination->port);
    }
    if (client->sandbox)
        add_member(body, "sandbox", client->sandbox->name);
    if (fix_format_command(&refusal->fix, &value))
        add_member(body, "fix", buffer_text(&value));
    buffer_append(body, SLICE("}\n"));

    http_fields_add(&denial->head.fields, SLICE("Content-Type"),
                    SLICE("text/plain; charset=utf-8"));
    http_head_set_length(&denial->head, buffer_length(body));
    buffer_free(&value);
}

static void describe(const struct refusal *refusal, struct buffer *out)
{
    buffer_printf(out, "%s: %s",
                  reason_is_refusal(refusal->reason) ? "Blocked by egress policy"
                                                     : "Egress proxy error",
                  refusal->message);
}

void denial_add_grpc_status(struct http_fields *fields, const struct refusal *refusal)
{
    struct buffer plain = {0}, value = {0};

    http_fields_add(fields, SLICE("grpc-status"),
                    reason_is_refusal(refusal->reason) ? SLICE("7") : SLICE("14"));
    describe(refusal, &plain);
    if (fix_exists(&refusal->fix))
        buffer_append(&plain, SLICE("; to allow it: "));
    fix_format_command(&refusal->fix, &plain);
    for (const char *c = buffer_text(&plain); *c; c++)
        buffer_append(&value, *c == '%' ? SLICE("%25") : (struct slice){c, 1});
    http_fields_set(fields, SLICE("grpc-message"), buffer_slice(&value));
    buffer_free(&plain);
    buffer_free(&value);
}

/* gRPC shows only its own status, which comes in a 200 without a body. */
static void make_grpc(struct denial *denial, const struct refusal *refusal)
{
    denial->head.status = 200;
    http_fields_add(&denial->head.fields, SLICE("content-type"), SLICE("application/grpc"));
    denial_add_grpc_status(&denial->head.fields, refusal);
}

static void complete(struct denial *denial, const struct refusal *refusal,
                     const struct http_head *request)
{
    struct buffer status = {0};

    if (refusal) {
        buffer_printf(&status, "egressd; error=%s; details=\"%s\"", refusal_proxy_error(refusal),
                      reason_name(refusal->reason));
        http_fields_set(&denial->head.fields, SLICE("Proxy-Status"), buffer_slice(&status));
    }
    if (http_method_is(request, SLICE("HEAD"))) {
        denial->head.framing = FRAMING_NONE;
        buffer_clear(&denial->body);
    }
    buffer_free(&status);
}

struct refusal denial_word_for(const struct refusal *refusal, const struct client *client)
{
    struct refusal told = *refusal;
    size_t length = strlen(told.message);

    if (client->jailed && fix_exists(&told.fix))
        snprintf(told.message + length, sizeof(told.message) - length,
                 " (the fix is for the operator, outside the sandbox)");
    return told;
}

void denial_make(struct denial *denial, const struct refusal *refusal, const struct client *client,
                 const struct destination *destination, const struct http_head *request)
{
    struct refusal told = denial_word_for(refusal, client);
    struct buffer text = {0};

    refusal = &told;
    *denial = (struct denial){.head = {.version = HTTP_1_1, .status = refusal_status(refusal)}};
    describe(refusal, &text);
    denial->head.phrase = http_fields_keep(&denial->head.fields, buffer_slice(&text));
    if (request->version == HTTP_2 && http_is_grpc(request))
        make_grpc(denial, refusal);
    else
        make_plain(denial, refusal, client, destination, buffer_text(&text));

    if (refusal->reason == REASON_TOKEN_REQUIRED)
        http_fields_add(&denial->head.fields, SLICE("Proxy-Authenticate"),
                        SLICE("Basic realm=\"egressd\""));
    complete(denial, refusal, request);
    buffer_free(&text);
}

void denial_make_own(struct denial *denial, const struct refusal *refusal,
                     const struct http_head *request, struct http_head *response, struct slice body)
{
    *denial = (struct denial){.head = *response};
    *response = (struct http_head){0};
    denial->head.version = HTTP_1_1;
    if (denial->head.phrase.length == 0)
        denial->head.phrase = http_phrase(denial->head.status);
    buffer_append(&denial->body, body);
    http_head_set_length(&denial->head, body.length);
    complete(denial, refusal, request);
}

void denial_free(struct denial *denial)
{
    http_head_free(&denial->head);
    buffer_free(&denial->body);
}

void denial_write_last(const struct refusal *refusal, struct client *client)
{
    struct buffer *text = io_scratch(client->worker->io);
    struct denial denial;

    denial_make(&denial, refusal, client, &client->destination, &(struct http_head){0});
    denial.head.closes = true;
    http1_write_response(text, &denial.head, false);
    buffer_append(text, buffer_slice(&denial.body));
    stream_write(client->stream, buffer_slice(text));
    denial_free(&denial);
}

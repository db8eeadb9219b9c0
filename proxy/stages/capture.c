/* Keeps what a sandbox sent and was given: `capture on`. It never holds traffic back. Where memory
 * runs short it drops the capture, and the request's record says so. */
#include "proxy/stages/stages.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/units.h"
#include "proxy/core/denial.h"
#include "proxy/sandbox/capture_queue.h"
#include "proxy/stages/capture_json.h"
#include "rules/capture_setting.h"

enum {
    MESSAGES_MAX = 1000,
    /* About what JSON takes in memory beside the text, for a message and for a field. */
    MESSAGE_OVERHEAD = 1024,
    FIELD_OVERHEAD = 256,
};

/* The request or the response. */
struct side {
    json_t *json;       /* NULL until its head has come */
    struct buffer body; /* the start, decoded */
    uint64_t size;
    size_t message_bytes; /* kept so far */
    bool ended, unreadable;
};

struct capture {
    struct stage stage;
    struct held_secrets secrets;
    size_t limit;     /* on a body, and on a WebSocket's messages in one direction */
    size_t charged;   /* to the share */
    json_t *json;     /* NULL once it is dropped or queued */
    json_t *messages; /* part of that, if there are any */
    uint64_t messages_omitted;
    struct side sides[2];
    struct log_hash hash; /* empty until it is queued */
};

static struct capture *capture_of(struct stage *stage)
{
    return CONTAINER_OF(stage, struct capture, stage);
}

static bool is_used_by(const struct sandbox *sandbox)
{
    return ruleset_captures(&sandbox->rules);
}

static bool is_wanted(const struct exchange *exchange, size_t *limit)
{
    const struct destination *to = &exchange->flow.destination;

    return ruleset_captures_host(&exchange->flow.client->sandbox->rules, &to->host, to->port,
                                 limit);
}

/* A stage's own fetch is nothing that the sandbox sent or was given. */
static enum stage_need need(const struct exchange *exchange)
{
    return !exchange->is_fetch && is_wanted(exchange, &(size_t){0}) ? STAGE_OPTIONAL
                                                                    : STAGE_UNNEEDED;
}

static void discard(struct capture *capture)
{
    share_return(capture->stage.exchange->flow.share, RESOURCE_CAPTURES, capture->charged);
    capture->charged = 0;
    json_decref(capture->json);
    capture->json = NULL;
    buffer_free(&capture->sides[UPLOAD].body);
    buffer_free(&capture->sides[DOWNLOAD].body);
}

/* False if the capture has been dropped, now or before. */
static bool charge(struct capture *capture, size_t size)
{
    if (capture->json && share_take(capture->stage.exchange->flow.share, RESOURCE_CAPTURES, size))
        capture->charged += size;
    else
        discard(capture);
    return capture->json;
}

static bool charge_fields(struct capture *capture, const struct http_fields *fields, size_t more)
{
    return charge(capture, http_fields_size(fields) + fields->count * FIELD_OVERHEAD + more);
}

static json_int_t elapsed_ms(const struct capture *capture)
{
    const struct flow *flow = &capture->stage.exchange->flow;

    return loop_now_ms(flow->worker->loop) - flow->began_ms;
}

/* The serial number keeps two captures of the same bytes apart. */
static void open_capture(struct stage *stage)
{
    static _Atomic json_int_t serial;
    struct capture *capture = capture_of(stage);
    char started[TIME_TEXT_SIZE];

    is_wanted(stage->exchange, &capture->limit);
    held_secrets_add(&capture->secrets, stage_sandbox(stage));
    capture->json =
        must(json_pack("{si sI ss}", "v", CAPTURE_VERSION, "serial", ++serial, "started",
                       time_format(clock_wall_ms() - elapsed_ms(capture), started)));
}

static void keep_head(struct capture *capture, enum direction direction,
                      const struct http_head *head, json_t *json)
{
    static const char *const versions[] = {"HTTP/1.0", "HTTP/1.1", "HTTP/2"};
    enum http_version version = capture->stage.exchange->request.version;

    json_object_update_new(must(json),
                           json_pack("{ss so}", "version", versions[version], "headers",
                                     capture_json_fields(&capture->secrets, &head->fields)));
    json_object_set_new(capture->json, direction == UPLOAD ? "request" : "response", json);
    capture->sides[direction].json = json;
    capture->sides[direction].ended = head->framing == FRAMING_NONE || head->status == 101;
}

static enum stage_result on_request(struct stage *stage, struct http_head *request,
                                    struct body_plan *plan)
{
    struct capture *capture = capture_of(stage);
    struct buffer url = {0};

    if (!charge_fields(capture, &request->fields, request->target.length + MESSAGE_OVERHEAD))
        return STAGE_NEXT;
    plan->use = BODY_WATCH;
    buffer_printf(&url, "%s://%.*s%.*s", stage->exchange->tls ? "https" : "http",
                  SLICE_ARGS(request->authority.length
                                 ? request->authority
                                 : host_slice(&stage->exchange->flow.destination.host)),
                  SLICE_ARGS(request->target));
    json_object_set_new(capture->json, "url",
                        capture_json_text(&capture->secrets, buffer_slice(&url)));
    keep_head(capture, UPLOAD, request,
              json_pack("{so}", "method", capture_json_text(&capture->secrets, request->method)));
    buffer_free(&url);
    return STAGE_NEXT;
}

static bool keep_response(struct capture *capture, const struct http_head *response)
{
    if (!charge_fields(capture, &response->fields, response->phrase.length + MESSAGE_OVERHEAD))
        return false;
    json_object_set_new(capture->json, "wait_ms", json_integer(elapsed_ms(capture)));
    keep_head(capture, DOWNLOAD, response,
              json_pack("{si so}", "status", response->status, "phrase",
                        capture_json_text(&capture->secrets, response->phrase)));
    return true;
}

static enum stage_result on_response(struct stage *stage, struct http_head *response,
                                     struct body_plan *plan)
{
    if (keep_response(capture_of(stage), response))
        plan->use = BODY_WATCH;
    return STAGE_NEXT;
}

static enum stage_result keep_data(struct stage *stage, enum direction direction,
                                   struct slice bytes, bool last)
{
    struct capture *capture = capture_of(stage);
    struct side *side = &capture->sides[direction];
    struct slice kept = slice_take(bytes, capture->limit - buffer_length(&side->body));

    if (kept.length && charge(capture, kept.length))
        buffer_append(&side->body, kept);
    side->size += bytes.length;
    side->ended |= last;
    return STAGE_NEXT;
}

static enum stage_result keep_trailers(struct stage *stage, enum direction direction,
                                       const struct http_fields *trailers)
{
    struct capture *capture = capture_of(stage);

    if (charge_fields(capture, trailers, 0))
        json_object_set_new(capture->sides[direction].json, "trailers",
                            capture_json_fields(&capture->secrets, trailers));
    return STAGE_NEXT;
}

static enum stage_result keep_message(struct stage *stage, enum direction direction,
                                      const struct websocket_message *message)
{
    struct capture *capture = capture_of(stage);
    struct side *side = &capture->sides[direction];
    struct slice kept = slice_take(message->payload, capture->limit - side->message_bytes);

    if (!capture->json || message->opcode == WEBSOCKET_PING || message->opcode == WEBSOCKET_PONG)
        return STAGE_NEXT;
    if (json_array_size(capture->messages) == MESSAGES_MAX) {
        capture->messages_omitted++;
        return STAGE_NEXT;
    }
    if (!charge(capture, 2 * kept.length + MESSAGE_OVERHEAD))
        return STAGE_NEXT;
    side->message_bytes += kept.length;

    json_t *json = capture_json_body(&capture->secrets, kept, message->payload.length, true,
                                     message->opcode != WEBSOCKET_TEXT);

    json_object_update_new(json, json_pack("{ss si sI}", "from",
                                           direction == UPLOAD ? "sandbox" : "origin", "opcode",
                                           message->opcode, "ms", elapsed_ms(capture)));
    if (!capture->messages)
        json_object_set_new(capture->json, "messages", capture->messages = must(json_array()));
    json_array_append_new(capture->messages, json);
    return STAGE_NEXT;
}

/* What cannot be decoded cannot be masked, so no more of it is kept. */
static enum stage_result give_up(struct stage *stage, enum direction direction)
{
    capture_of(stage)->sides[direction].unreadable = true;
    return STAGE_NEXT;
}

#define OPERATIONS(name, direction)                                                                \
    static enum stage_result name##_data(struct stage *stage, struct slice bytes, bool last)       \
    {                                                                                              \
        return keep_data(stage, direction, bytes, last);                                           \
    }                                                                                              \
    static enum stage_result name##_trailers(struct stage *stage, struct http_fields *trailers)    \
    {                                                                                              \
        return keep_trailers(stage, direction, trailers);                                          \
    }                                                                                              \
    static enum stage_result name##_message(struct stage *stage,                                   \
                                            const struct websocket_message *message)               \
    {                                                                                              \
        return keep_message(stage, direction, message);                                            \
    }                                                                                              \
    static enum stage_result name##_unreadable(struct stage *stage, enum body_fault fault,         \
                                               const struct refusal *why)                          \
    {                                                                                              \
        (void)fault, (void)why;                                                                    \
        return give_up(stage, direction);                                                          \
    }

OPERATIONS(request, UPLOAD)
OPERATIONS(response, DOWNLOAD)

static void review(struct stage *stage)
{
    held_secrets_add(&capture_of(stage)->secrets, stage_sandbox(stage));
}

static void add_body(const struct capture *capture, const struct side *side)
{
    json_t *body = capture_json_body(&capture->secrets, buffer_slice(&side->body), side->size,
                                     side->ended && !side->unreadable, false);

    if (side->unreadable)
        json_object_set_new(body, "unreadable",
                            json_string("its coding is unknown or broken, or decodes to too much"));
    json_object_set_new(side->json, "body", body);
}

static int append_json(const char *bytes, size_t size, void *out)
{
    buffer_append(out, (struct slice){bytes, size});
    return 0;
}

static void finish(struct capture *capture)
{
    const struct flow *flow = &capture->stage.exchange->flow;
    const struct denial *reply = capture->stage.exchange->reply;
    struct buffer file = {0};

    /* A stage's own answer does not pass the stages. */
    if (reply && !capture->sides[DOWNLOAD].json && keep_response(capture, &reply->head))
        keep_data(&capture->stage, DOWNLOAD, buffer_slice(&reply->body), true);
    if (!capture->json)
        return;
    /* A client that has all the bytes it was promised may leave before the stream's end comes. */
    capture->sides[DOWNLOAD].ended |=
        capture->stage.exchange->whole_download &&
        flow->lanes[DOWNLOAD].bytes == capture->stage.exchange->whole_download;
    for (enum direction direction = UPLOAD; direction <= DOWNLOAD; direction++)
        if (capture->sides[direction].json)
            add_body(capture, &capture->sides[direction]);
    if (capture->messages_omitted)
        json_object_set_new(capture->json, "messages_omitted",
                            json_integer((json_int_t)capture->messages_omitted));
    json_dump_callback(capture->json, append_json, &file, JSON_COMPACT);
    discard(capture);
    if (!capture_queue_add(flow->worker->capture_queue, flow->share, &file, &capture->hash))
        capture->hash.text[0] = '\0';
    buffer_free(&file);
}

static void add_to_record(struct stage *stage, struct record *record)
{
    struct capture *capture = capture_of(stage);

    if (record->event != EVENT_REQUEST || !stage->exchange->flow.closed)
        return;
    finish(capture);
    record->capture = slice_of(capture->hash.text[0] ? capture->hash.text : CAPTURE_DROPPED);
}

static void close_capture(struct stage *stage)
{
    discard(capture_of(stage));
    held_secrets_free(&capture_of(stage)->secrets);
}

const struct stage_ops capture_stage = {
    .name = "capture",
    .size = sizeof(struct capture),
    .used_by = is_used_by,
    .need = need,
    .open = open_capture,
    .request = {on_request, request_data, request_trailers, request_message, request_unreadable},
    .response = {on_response, response_data, response_trailers, response_message,
                 response_unreadable},
    .review = review,
    .log = add_to_record,
    .close = close_capture,
};

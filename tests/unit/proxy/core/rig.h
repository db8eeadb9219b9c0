/* A real worker with stages of the test's choosing. The client is the other end of a socket, which
 * the real HTTP/1 or HTTP/2 front serves; the origin is a fake leg. Two rigs share one sandbox, so
 * that a test can drive both at once. */
#pragma once

#include <nghttp2/nghttp2.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "log/batch.h"
#include "proxy/core/stage.h"
#include "proxy/front/h1.h"
#include "proxy/front/h2.h"
#include "proxy/sandbox/usage_counters.h"
#include "proxy/wire/cursor.h"
#include "proxy/wire/http1.h"
#include "proxy/wire/http1_body.h"
#include "proxy/worker/threads.h"
#include "tests/fuzz/require.h"

enum { RIG_COUNT = 2, RIG_QUIET_TURNS = 3, RIG_ORIGINS = 2 };

/* A message as one end received it. */
struct received {
    struct http_fields fields, trailers;
    struct buffer body;
    unsigned status, interims;
    bool has_head, ended;
};

struct fake_origin {
    struct leg leg;
    struct received request;
    int socket; /* the test's end, after a 101 */
};

struct rig {
    struct worker *worker;
    int log, client;
    enum http_version version;
    struct buffer answer; /* what the client has read */
    struct fake_origin origins[RIG_ORIGINS];
    size_t origin_count;
    enum reason reason; /* of the last `request` record */
    unsigned records;
};

static struct {
    struct settings settings;
    struct workers *workers;
    struct sandbox_runtime runtime;
    struct sandbox sandbox;
    const struct sandbox *sandboxes[1];
    struct listener listener;
    struct snapshot snapshot;
    struct rig rigs[RIG_COUNT];
    size_t count;
} shared;

static _Thread_local struct rig *rig;

static struct fake_origin *origin_of(struct leg *leg)
{
    return CONTAINER_OF(leg, struct fake_origin, leg);
}

static void origin_head(struct leg *leg, const struct http_head *head)
{
    http_fields_copy(&origin_of(leg)->request.fields, &head->fields);
    origin_of(leg)->request.has_head = true;
}

static bool origin_data(struct leg *leg, struct slice bytes)
{
    buffer_append(&origin_of(leg)->request.body, bytes);
    return true;
}

static void origin_end(struct leg *leg, const struct http_fields *trailers, bool clean)
{
    http_fields_copy(&origin_of(leg)->request.trailers, trailers);
    origin_of(leg)->request.ended = clean;
}

static void origin_credit(struct leg *leg)
{
    (void)leg;
}

static void origin_release(struct leg *leg, enum ending ending)
{
    (void)leg, (void)ending;
}

static struct stream *origin_surrender(struct leg *leg)
{
    int fds[2];

    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds) == 0);
    origin_of(leg)->socket = fds[0];
    return stream_new(rig->worker->io, &rig->worker->shares->nobody, fds[1]);
}

static void attach_fake_origin(struct exchange *exchange)
{
    static const struct leg_ops ops = {.head = origin_head,
                                       .data = origin_data,
                                       .end = origin_end,
                                       .credit = origin_credit,
                                       .release = origin_release,
                                       .surrender = origin_surrender};

    REQUIRE(rig->origin_count < RIG_ORIGINS);

    struct fake_origin *origin = &rig->origins[rig->origin_count++];

    origin->leg.ops = &ops;
    origin->socket = -1;
    exchange_attach(exchange, &origin->leg, &(struct address){0});
}

static void take_worker(struct worker *worker, void *stages)
{
    worker->stages = stages;
    worker->find_origin = attach_fake_origin;
    shared.rigs[shared.count++].worker = worker;
}

static void rigs_open(const struct stage_ops **stages)
{
    int usage = memfd_create("usage", 0), logs[RIG_COUNT], pair[2];
    const int64_t hour_ms = 3600 * 1000;

    signal(SIGPIPE, SIG_IGN);
    shared.settings = (struct settings){
        .workers = RIG_COUNT,
        .timeouts = {.head_ms = hour_ms,
                     .client_idle_ms = hour_ms,
                     .stall_ms = hour_ms,
                     .tunnel_idle_ms = hour_ms},
        .limits = {.head_bytes = 4096,
                   .connections = 64,
                   .sandbox_connections = 64,
                   .h2_streams = 4,
                   .buffered_bytes = 64 << 20},
    };
    for (size_t i = 0; i < RIG_COUNT; i++) {
        REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair) == 0);
        shared.rigs[i].log = pair[0];
        logs[i] = pair[1];
    }
    shared.workers = must(workers_new(&shared.settings, logs, NULL));
    workers_call(shared.workers, take_worker, stages);

    REQUIRE(usage_file_prepare(usage, NULL));
    shared.runtime.account = must(usage_counters_open(usage, NULL));
    shared.sandbox = (struct sandbox){
        .id = 1,
        .name = "box",
        .rules = {"box", must(policy_compile(SLICE("{\"default\": \"allow\"}"), NULL)), NULL},
        .runtime = &shared.runtime};
    shared.sandbox.stages = stages_used_by(stages, &shared.sandbox);
    shared.sandboxes[0] = &shared.sandbox;
    shared.listener = (struct listener){.id = 1, .sandboxes = shared.sandboxes, .sandbox_count = 1};
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
    shared.listener.fd = pair[0];
    shared.snapshot = (struct snapshot){.listeners = &shared.listener,
                                        .listener_count = 1,
                                        .sandboxes = shared.sandboxes,
                                        .sandbox_count = 1};
    workers_adopt(shared.workers, &shared.snapshot);
}

struct rig_job {
    size_t index;
    void (*test)(void);
};

static void *run_on_rig(void *argument)
{
    const struct rig_job *job = argument;

    rig = &shared.rigs[job->index];
    rig->version = job->index ? HTTP_2 : HTTP_1_1;
    job->test();
    return NULL;
}

/* Runs `test` for HTTP/1.1 and for HTTP/2, each on a thread and a worker of its own. */
static void rigs_run(void (*test)(void))
{
    struct rig_job jobs[RIG_COUNT] = {{0, test}, {1, test}};
    pthread_t threads[RIG_COUNT];

    for (size_t i = 0; i < RIG_COUNT; i++)
        REQUIRE(pthread_create(&threads[i], NULL, run_on_rig, &jobs[i]) == 0);
    for (size_t i = 0; i < RIG_COUNT; i++)
        pthread_join(threads[i], NULL);
}

static bool read_into(int fd, struct buffer *buffer)
{
    ssize_t size = read(fd, buffer_reserve(buffer, 1 << 16), 1 << 16);

    buffer_commit(buffer, size > 0 ? (size_t)size : 0);
    return size > 0;
}

/* Stands in for the supervisor. */
static bool acknowledge_log(void)
{
    static _Thread_local char batch[LOG_BATCH_MAX];
    ssize_t size = read(rig->log, batch, sizeof(batch));
    struct log_batch_head head;
    struct record record;

    if (size <= 0)
        return false;
    memcpy(&head, batch, sizeof(head));
    for (struct slice rest = {batch + sizeof(head), (size_t)size - sizeof(head)}; rest.length;) {
        REQUIRE(log_batch_unpack(&rest, &record));
        rig->records += record.event == EVENT_REQUEST;
        rig->reason = record.event == EVENT_REQUEST ? record.reason : rig->reason;
    }

    struct log_receipt receipt = {.written = head.ticket, .condition = LOG_AVAILABLE};

    REQUIRE(write(rig->log, &receipt, sizeof(receipt)) == sizeof(receipt));
    return true;
}

/* Turns the loop until nothing more happens. */
static void settle(void)
{
    for (int quiet = 0; quiet < RIG_QUIET_TURNS;) {
        loop_turn(rig->worker->loop, false);
        log_queue_flush(rig->worker->log_queue);

        bool logged = acknowledge_log(), answered = read_into(rig->client, &rig->answer);

        quiet = logged || answered ? 0 : quiet + 1;
    }
}

/* Writes the bytes in two parts, or with SIZE_MAX one byte at a time. The peer may have left. */
static void send_split(int fd, struct slice bytes, size_t split)
{
    for (size_t step = split; bytes.length; step = bytes.length) {
        ssize_t size =
            write(fd, bytes.data, split == SIZE_MAX ? 1 : slice_take(bytes, step).length);

        settle();
        bytes = size < 0 ? SLICE("") : slice_skip(bytes, (size_t)size);
    }
}

static void connect_client(void)
{
    struct refusal refusal;
    int fds[2];

    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds) == 0);
    rig->client = fds[0];

    struct client *client = client_new(rig->worker, 1, fds[1], &(struct endpoint){0});

    REQUIRE(client_identify(client, NULL, &refusal));
    REQUIRE(host_parse(SLICE("a.test"), &client->destination.host, NULL));
    client->destination.port = 80;
    client->via = VIA_CONNECT;
    client->mode = MODE_PLAIN;
    (rig->version == HTTP_2 ? h2_front_start : h1_front_start)(client);
}

static void received_free(struct received *received)
{
    http_fields_free(&received->fields);
    http_fields_free(&received->trailers);
    buffer_free(&received->body);
    *received = (struct received){0};
}

/* When its peers have gone, the worker must hold nothing. */
static void disconnect_client(void)
{
    shutdown(rig->client, SHUT_RDWR);
    for (size_t i = 0; i < rig->origin_count; i++) {
        if (rig->origins[i].socket >= 0)
            close(rig->origins[i].socket);
        else if (rig->origins[i].leg.flow)
            exchange_lose_origin(exchange_of(&rig->origins[i].leg), LOSS_FINAL,
                                 REASON_ORIGIN_CLOSED, "the test is over");
    }
    settle();
    close(rig->client);
    REQUIRE(rig->worker->exchange_count == 0 && rig->worker->client_count == 0);
    for (size_t i = 0; i < rig->origin_count; i++)
        received_free(&rig->origins[i].request);
    buffer_free(&rig->answer);
    memset(rig->origins, 0, sizeof(rig->origins));
    rig->origin_count = rig->records = 0;
}

/* A message to send. Fields are "name: value", and may be NULL. */
struct outgoing {
    const char *fields[3], *trailer;
    struct slice body;
    bool has_length;
};

static void add_field(struct http_fields *fields, const char *line)
{
    struct slice value = slice_of(line), name = slice_split(&value, ':');

    if (line)
        http_fields_add(fields, name, slice_trim(value));
}

static void make_head(struct http_head *head, const struct outgoing *message)
{
    for (size_t i = 0; i < COUNT_OF(message->fields); i++)
        add_field(&head->fields, message->fields[i]);
    head->framing = FRAMING_MARKED;
    if (message->has_length)
        http_head_set_length(head, message->body.length);
}

static void write_h2_frame(struct buffer *wire, uint8_t type, uint8_t flags, struct slice payload)
{
    size_t size = payload.length;
    char head[9] = {(char)(size >> 16), (char)(size >> 8), (char)size, (char)type, (char)flags};

    head[8] = (char)(type != NGHTTP2_SETTINGS);
    buffer_append(wire, (struct slice){head, sizeof(head)});
    buffer_append(wire, payload);
}

/* As literals that HPACK does not index (RFC 7541, section 6.2.2). */
static void write_h2_fields(struct buffer *wire, const struct http_fields *fields, uint8_t flags)
{
    struct buffer block = {0};

    for (size_t i = 0; i < fields->count; i++) {
        buffer_append_byte(&block, 0);
        buffer_append_byte(&block, (char)fields->items[i].name.length);
        for (size_t j = 0; j < fields->items[i].name.length; j++)
            buffer_append_byte(&block, ascii_lower(fields->items[i].name.data[j]));
        buffer_append_byte(&block, (char)fields->items[i].value.length);
        buffer_append(&block, fields->items[i].value);
    }
    write_h2_frame(wire, NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS | flags, buffer_slice(&block));
    buffer_free(&block);
}

/* Appends a POST, and returns the length of its head. */
static size_t write_request(struct buffer *wire, const struct outgoing *message)
{
    static const char *const pseudo[] = {":method",    "POST",   ":scheme", "http",
                                         ":authority", "a.test", ":path",   "/"};
    struct http_head head = {
        .method = SLICE("POST"), .target = SLICE("/"), .authority = SLICE("a.test")};
    struct http_fields trailers = {0};
    char size[CHUNK_START_SIZE];
    size_t head_length;

    for (size_t i = 0; rig->version == HTTP_2 && i < COUNT_OF(pseudo); i += 2)
        http_fields_add(&head.fields, slice_of(pseudo[i]), slice_of(pseudo[i + 1]));
    make_head(&head, message);
    add_field(&trailers, message->trailer);
    if (rig->version == HTTP_2) {
        buffer_append(wire, SLICE(NGHTTP2_CLIENT_MAGIC));
        write_h2_frame(wire, NGHTTP2_SETTINGS, 0, SLICE(""));
        write_h2_fields(wire, &head.fields, 0);
        head_length = buffer_length(wire);
        write_h2_frame(wire, NGHTTP2_DATA, trailers.count ? 0 : NGHTTP2_FLAG_END_STREAM,
                       message->body);
        if (trailers.count)
            write_h2_fields(wire, &trailers, NGHTTP2_FLAG_END_STREAM);
    } else {
        http1_write_request(wire, &head, NULL);
        head_length = buffer_length(wire);
        if (!message->has_length)
            buffer_append(wire, http1_chunk_start(message->body.length, size));
        buffer_append(wire, message->body);
        if (!message->has_length) {
            buffer_append(wire, SLICE("\r\n0\r\n"));
            http1_write_trailers(wire, &trailers);
        }
    }
    http_head_free(&head);
    http_fields_free(&trailers);
    return head_length;
}

/* The origin answers 200, with its body split as by send_split(). */
static void respond(struct fake_origin *origin, const struct outgoing *message, size_t split)
{
    struct http_head head = {.version = HTTP_1_1, .status = 200};
    struct http_fields trailers = {0};
    struct slice body = message->body;

    make_head(&head, message);
    exchange_respond(exchange_of(&origin->leg), &head);
    http_head_free(&head);
    for (size_t step = split; body.length && origin->leg.flow; step = body.length) {
        struct slice part = slice_take(body, split == SIZE_MAX ? 1 : step);

        flow_data(origin->leg.flow, DOWNLOAD, part);
        body = slice_skip(body, part.length);
        settle();
    }
    add_field(&trailers, message->trailer);
    if (origin->leg.flow)
        flow_end(origin->leg.flow, DOWNLOAD, &trailers, true);
    http_fields_free(&trailers);
    settle();
}

static void take_head(struct received *response, unsigned status, const struct http_fields *fields)
{
    if (response->has_head) {
        http_fields_copy(&response->trailers, fields);
    } else if (status < 200 && status != 101) {
        response->interims++;
    } else {
        http_fields_copy(&response->fields, fields);
        response->status = status;
        response->has_head = true;
    }
}

static void read_h2_fields(nghttp2_hd_inflater *inflater, struct slice block,
                           struct received *response)
{
    struct http_fields fields = {0};
    uint64_t status = 0;

    for (int flags = 0; !(flags & NGHTTP2_HD_INFLATE_FINAL);) {
        nghttp2_nv field;
        ssize_t used = nghttp2_hd_inflate_hd2(inflater, &field, &flags, (const uint8_t *)block.data,
                                              block.length, 1);

        REQUIRE(used >= 0);
        block = slice_skip(block, (size_t)used);
        if (flags & NGHTTP2_HD_INFLATE_EMIT)
            http_fields_set(
                &fields,
                http_fields_keep(&fields, (struct slice){(char *)field.name, field.namelen}),
                (struct slice){(char *)field.value, field.valuelen});
    }
    nghttp2_hd_inflate_end_headers(inflater);
    slice_to_number(http_fields_get(&fields, SLICE(":status")), &status);
    take_head(response, (unsigned)status, &fields);
    http_fields_free(&fields);
}

static void read_h2_response(struct received *response)
{
    nghttp2_hd_inflater *inflater;

    REQUIRE(nghttp2_hd_inflate_new(&inflater) == 0);
    for (struct cursor frames = cursor_of(buffer_slice(&rig->answer)); frames.rest.length;) {
        size_t length = cursor_number(&frames, 3);
        uint8_t type = cursor_u8(&frames), flags = cursor_u8(&frames);
        struct slice payload = slice_skip(cursor_bytes(&frames, 4 + length), 4);

        if (type == NGHTTP2_HEADERS)
            read_h2_fields(inflater, payload, response);
        else if (type == NGHTTP2_DATA)
            buffer_append(&response->body, payload);
        response->ended |= type <= NGHTTP2_HEADERS && flags & NGHTTP2_FLAG_END_STREAM;
    }
    nghttp2_hd_inflate_del(inflater);
}

static void read_h1_response(struct received *response)
{
    struct slice rest = buffer_slice(&rig->answer), data;
    struct http1_body body = {0};
    enum parse state = PARSE_MORE;

    for (size_t length, scanned = 0;
         !response->has_head && (length = http1_measure_head(rest, &scanned)); scanned = 0) {
        struct http_head head = {0};

        REQUIRE(!http1_parse_response(slice_take(rest, length), false, &head));
        take_head(response, head.status, &head.fields);
        http1_body_begin(&body, &head);
        http_head_free(&head);
        rest = slice_skip(rest, length);
    }
    while (response->has_head && response->status != 101 && state == PARSE_MORE) {
        state = http1_body_read(&body, &rest, &data);
        buffer_append(&response->body, data);
        if (!data.length)
            break;
    }
    buffer_append(&response->body, response->status == 101 ? rest : SLICE(""));
    http_fields_copy(&response->trailers, &body.trailers);
    response->ended = state == PARSE_DONE;
    http1_body_free(&body);
}

/* All that the client has been given so far. After a 101, the body is the frames. */
static struct received read_response(void)
{
    struct received response = {0};

    (rig->version == HTTP_2 ? read_h2_response : read_h1_response)(&response);
    return response;
}

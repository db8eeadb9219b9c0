/* Stages that watch, edit, hold, wait, refuse, reply and fetch, at every split of their input. */
#include "tests/unit/bytes.h"

#include "tests/encoders.h"
#include "tests/unit/proxy/core/probe_stage.h"
#include "tests/unit/proxy/core/rig.h"

#define TEXT "some words! some words! the end"
#define EDITED "SOME WORDS!! SOME WORDS!! THE END"
#define FORBIDDEN "harmless, harmless, forbidden, and more"

/* Runs the statement for each point at which `length` bytes can be split, and byte by byte. */
#define FOR_EACH_SPLIT(split, length)                                                              \
    for (size_t split = SIZE_MAX; (split) == SIZE_MAX || (split) < (length); (split)++)

static bool has(const struct http_fields *fields, const char *name, const char *value)
{
    return slice_equals(http_fields_get(fields, slice_of(name)), slice_of(value));
}

static bool mentions(const struct received *response, const char *words)
{
    struct slice body = buffer_slice(&response->body);

    return body.length && memmem(body.data, body.length, words, strlen(words));
}

struct sample {
    struct outgoing message;
    struct buffer body, wire;
    char coding[32];
};

static void make_sample(struct sample *sample, const char *text, const struct encoding *encoding,
                        bool has_length)
{
    *sample = (struct sample){0};
    encode(&sample->body, encoding, slice_of(text));
    snprintf(sample->coding, sizeof(sample->coding), "content-encoding: %s", encoding->name);
    sample->message = (struct outgoing){.fields = {sample->coding},
                                        .trailer = has_length ? NULL : "note: as sent",
                                        .body = buffer_slice(&sample->body),
                                        .has_length = has_length};
    write_request(&sample->wire, &sample->message);
}

static void sample_free(struct sample *sample)
{
    buffer_free(&sample->body);
    buffer_free(&sample->wire);
}

/* An edited body is plain, and any length that its head gives is true. */
static void check_arrived(const struct received *got, const struct sample *sent, enum body_use use)
{
    bool edited = use == BODY_EDIT || use == BODY_HOLD;
    uint64_t length;

    REQUIRE(got->ended);
    REQUIRE(slice_equals(buffer_slice(&got->body), edited ? SLICE(EDITED) : sent->message.body));
    REQUIRE(edited == !http_fields_find(&got->fields, SLICE("content-encoding")));
    if (slice_to_number(http_fields_get(&got->fields, SLICE("content-length")), &length))
        REQUIRE(length == buffer_length(&got->body));
    else
        REQUIRE(use == BODY_EDIT || !sent->message.has_length);
    REQUIRE(got->trailers.count == !sent->message.has_length);
}

static void pass_both_ways(const struct sample *sample)
{
    FOR_EACH_SPLIT(split, buffer_length(&sample->wire))
    {
        connect_client();
        send_split(rig->client, buffer_slice(&sample->wire), split);
        check_arrived(&rig->origins[0].request, sample, script.uses[UPLOAD]);
        REQUIRE(sample->message.has_length ||
                has(&rig->origins[0].request.trailers, "note", "edited"));
        respond(&rig->origins[0], &sample->message, split);

        struct received response = read_response();

        check_arrived(&response, sample, script.uses[DOWNLOAD]);
        REQUIRE(rig->records == 1 && rig->reason == REASON_NONE);
        received_free(&response);
        disconnect_client();
    }
}

static void bodies_pass(void)
{
    struct sample sample;

    for (size_t coding = 0; coding < COUNT_OF(encodings); coding++) {
        for (enum body_use use = BODY_SKIP; use <= BODY_HOLD_START; use++) {
            /* Every pairing of the two for plain bodies, and one in turn for the others. */
            for (size_t mode = coding ? (coding + use) % 4 : 0; mode < 4; mode += coding ? 4 : 1) {
                script = (typeof(script)){.uses = {use, use}, .waits = mode & 1};
                make_sample(&sample, TEXT, &encodings[coding], mode & 2);
                pass_both_ways(&sample);
                sample_free(&sample);
            }
        }
    }
}

static void refuse_request(const struct sample *sample, enum reason reason, const char *words)
{
    FOR_EACH_SPLIT(split, buffer_length(&sample->wire))
    {
        const struct received *request = &rig->origins[0].request;

        connect_client();
        send_split(rig->client, buffer_slice(&sample->wire), split);

        struct received response = read_response();

        REQUIRE(response.ended && response.status == (script.replies ? 200 : 403));
        REQUIRE(mentions(&response, words) && rig->reason == reason && !request->ended);
        if (script.uses[UPLOAD] == BODY_HOLD)
            REQUIRE(rig->origin_count == 0);
        /* Of a watched body, nothing from which even the word's first letter could be had. */
        if (script.uses[UPLOAD] == BODY_WATCH && buffer_length(&request->body)) {
            enum coding coding = coding_add(
                CODING_IDENTITY, http_fields_get(&request->fields, SLICE("content-encoding")));
            struct decoder *decoder = coding ? decoder_new(coding) : NULL;
            struct slice sent = buffer_slice(&request->body);
            struct buffer plain = {0};

            while (decoder && sent.length)
                REQUIRE(decoder_step(decoder, &sent, &plain) == DECODE_OK);
            REQUIRE(buffer_length(&plain) + sent.length <= strlen("harmless, harmless, "));
            decoder_free(decoder);
            buffer_free(&plain);
        }
        received_free(&response);
        disconnect_client();
    }
}

static void requests_are_refused(void)
{
    struct sample sample;

    for (size_t coding = 0; coding < COUNT_OF(encodings); coding++) {
        for (int mode = 0; mode < 2; mode++) {
            script = (typeof(script)){.uses = {mode ? BODY_HOLD : BODY_WATCH},
                                      .waits = (coding + mode) % 2,
                                      .replies = coding == 1};
            make_sample(&sample, FORBIDDEN, &encodings[coding], coding % 2);
            refuse_request(&sample, REASON_BLOCKED, script.replies ? "no" : "a forbidden word");
            sample_free(&sample);
        }
    }
}

static void unreadable_requests_are_refused(void)
{
    static const struct encoding false_gzip = {"gzip", CODING_IDENTITY, 0},
                                 unknown = {"compress", CODING_IDENTITY, 0};
    char large[LIMIT + 2] = {0};
    struct sample sample;
    struct {
        const char *text;
        const struct encoding *encoding;
        const char *words;
    } cases[] = {
        {large, &encodings[0], "larger than 200 B"},
        {large, &encodings[4], "larger than 200 B"},
        {TEXT, &false_gzip, "not in the coding"},
        {"\x1f\x8b", &false_gzip, "ends in the middle"},
        {TEXT, &unknown, "not one of gzip"},
    };

    memset(large, 'a', LIMIT + 1);
    script = (typeof(script)){.uses = {BODY_HOLD}};
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        make_sample(&sample, cases[i / 2].text, cases[i / 2].encoding, i % 2);
        refuse_request(&sample, REASON_UNREADABLE_REQUEST, cases[i / 2].words);
        sample_free(&sample);
    }
}

static void responses_are_refused(void)
{
    struct sample request, answer;

    make_sample(&request, TEXT, &encodings[0], true);
    make_sample(&answer, FORBIDDEN, &encodings[1], false);
    for (int held = 0; held < 2; held++) {
        script =
            (typeof(script)){.uses = {BODY_SKIP, held ? BODY_HOLD : BODY_WATCH}, .waits = true};
        FOR_EACH_SPLIT(split, answer.message.body.length)
        {
            connect_client();
            send_split(rig->client, buffer_slice(&request.wire), 0);
            respond(&rig->origins[0], &answer.message, split);

            struct received response = read_response();

            REQUIRE(rig->reason == REASON_BLOCKED);
            REQUIRE(response.status == 403 ? response.ended : !held && !response.ended);
            received_free(&response);
            disconnect_client();
        }
    }
    sample_free(&request);
    sample_free(&answer);
}

static void a_held_body_is_asked_for(void)
{
    struct outgoing message = {{"expect: 100-continue"}, NULL, SLICE(TEXT), true};
    struct buffer wire = {0};
    size_t head_length = write_request(&wire, &message);

    script = (typeof(script)){.uses = {BODY_HOLD}};
    connect_client();
    send_split(rig->client, slice_take(buffer_slice(&wire), head_length), 0);
    REQUIRE(read_response().interims == 1 && rig->origin_count == 0);
    send_split(rig->client, slice_skip(buffer_slice(&wire), head_length), 0);
    REQUIRE(rig->origins[0].request.ended && has(&rig->origins[0].request.fields, "expect", ""));
    disconnect_client();

    /* A client that leaves while its request waits leaves nothing behind. */
    script.stuck = true;
    connect_client();
    send_split(rig->client, buffer_slice(&wire), 0);
    REQUIRE(rig->worker->exchange_count == 1);
    disconnect_client();
    buffer_free(&wire);
}

/* Whether the client is behind or a stage waits, the chain takes in only so much. */
static void a_source_is_stopped(void)
{
    static const char block[16 * 1024];
    struct sample request;

    make_sample(&request, TEXT, &encodings[0], true);
    for (enum body_use use = BODY_SKIP; use <= BODY_EDIT; use++) {
        for (int stuck = 0; stuck < 2; stuck++) {
            struct http_head head = {.version = HTTP_1_1, .status = 200, .framing = FRAMING_MARKED};
            size_t taken = 0;

            script = (typeof(script)){.uses = {BODY_SKIP, use}};
            connect_client();
            send_split(rig->client, buffer_slice(&request.wire), 0);
            script.stuck = stuck;

            struct flow *flow = rig->origins[0].leg.flow;

            exchange_respond(exchange_of(&rig->origins[0].leg), &head);
            while (flow_data(flow, DOWNLOAD, (struct slice){block, sizeof(block)}))
                REQUIRE((taken += sizeof(block)) < 2 << 20);
            REQUIRE(!flow->closed);
            disconnect_client();
        }
    }
    sample_free(&request);
}

static void a_large_body_takes_turns(void)
{
    enum { SIZE = 1 << 20 };
    const struct received *request = &rig->origins[0].request;
    char *text = memset(xcalloc(SIZE + 1, 1), 'A', SIZE);
    struct sample sample;

    script = (typeof(script)){.uses = {BODY_EDIT}};
    make_sample(&sample, text, &encodings[1], true);
    connect_client();
    REQUIRE(write(rig->client, sample.wire.data, sample.wire.end) == (ssize_t)sample.wire.end);
    for (int turn = 0; turn < 1000 && !request->ended; turn++) {
        size_t before = buffer_length(&request->body);

        loop_turn(rig->worker->loop, false);
        REQUIRE(buffer_length(&request->body) - before <= SIZE / 2);
        log_queue_flush(rig->worker->log_queue);
        acknowledge_log();
    }
    REQUIRE(request->ended && slice_equals(buffer_slice(&request->body), slice_of(text)));
    disconnect_client();
    sample_free(&sample);
    free(text);
}

static void a_stage_fetches(void)
{
    struct sample request, answer, endless;
    char large[LIMIT + 2] = {0};

    memset(large, 'a', LIMIT + 1);
    make_sample(&request, TEXT, &encodings[0], true);
    make_sample(&answer, "an answer", &encodings[5], false);
    make_sample(&endless, large, &encodings[1], true);
    script = (typeof(script)){.fetches = true};
    for (int outcome = 0; outcome < 3; outcome++) {
        FOR_EACH_SPLIT(split, answer.message.body.length)
        {
            connect_client();
            send_split(rig->client, buffer_slice(&request.wire), 0);
            REQUIRE(rig->origin_count == 1);
            if (outcome < 2)
                respond(&rig->origins[0], outcome ? &endless.message : &answer.message, split);
            if (outcome == 0)
                REQUIRE(rig->records == 1 && rig->origins[1].request.ended &&
                        has(&rig->origins[1].request.fields, "fetched", "an answer"));
            if (outcome == 1)
                REQUIRE(rig->origin_count == 1 && rig->reason == REASON_BAD_RESPONSE);
            if (outcome == 2)
                shutdown(rig->client, SHUT_RDWR), settle();
            disconnect_client();
        }
    }
    sample_free(&request), sample_free(&answer), sample_free(&endless);
}

/* A text message in two fragments with a ping between them, then `last`. */
static void write_frames(struct buffer *wire, bool masked, const char *last)
{
    struct websocket_message frames[] = {
        {WEBSOCKET_TEXT, SLICE("one! "), masked, {1, 2, 3, 4}},
        {WEBSOCKET_PING, SLICE("ping"), masked, {5, 6, 7, 8}},
        {0, SLICE("two"), masked, {9, 8, 7, 6}},
        {WEBSOCKET_BINARY, slice_of(last), masked, {5, 4, 3, 2}},
    };

    for (size_t i = 0; i < COUNT_OF(frames); i++)
        websocket_write(wire, &frames[i]);
    wire->data[wire->start] &= 0x7f;
}

/* Checks the opcodes and payloads of the messages, written as "9ping|". */
static void check_messages(struct slice wire, const char *expected)
{
    struct websocket_reader reader = {.limit = 1000};
    struct buffer text = {0};

    while (websocket_read(&reader, &wire) == WEBSOCKET_MESSAGE)
        buffer_printf(&text, "%d%.*s|", reader.message.opcode, SLICE_ARGS(reader.message.payload));
    REQUIRE(wire.length == 0 && strcmp(buffer_text(&text), expected) == 0);
    websocket_reader_free(&reader);
    buffer_free(&text);
}

static void converse(const char *last, const char *for_origin, const char *for_client,
                     enum reason reason)
{
    struct buffer up = {0}, down = {0};

    write_frames(&up, true, last);
    write_frames(&down, false, "three");
    FOR_EACH_SPLIT(split, buffer_length(&up))
    {
        struct fake_origin *origin = &rig->origins[0];

        connect_client();
        send_split(rig->client,
                   SLICE("GET / HTTP/1.1\r\nHost: a.test\r\nConnection: upgrade\r\nUpgrade: "
                         "websocket\r\nSec-WebSocket-Extensions: permessage-deflate\r\n\r\n"),
                   0);
        REQUIRE(has(&origin->request.fields, "sec-websocket-extensions", ""));
        exchange_respond(
            exchange_of(&origin->leg),
            &(struct http_head){.version = HTTP_1_1, .status = 101, .websocket = true});
        settle();
        send_split(origin->socket, buffer_slice(&down), split);
        send_split(rig->client, buffer_slice(&up), split);
        read_into(origin->socket, &origin->request.body);

        struct received response = read_response();

        check_messages(buffer_slice(&origin->request.body), for_origin);
        check_messages(buffer_slice(&response.body), for_client);
        REQUIRE(reason == REASON_NONE ? rig->records == 0 : rig->reason == reason);
        received_free(&response);
        disconnect_client();
    }
    buffer_free(&up);
    buffer_free(&down);
}

#define BEGINNING "9ping|1ONE!! TWO|"

static void messages_pass(void)
{
    char large[LIMIT + 2] = {0};

    memset(large, 'a', LIMIT + 1);
    script = (typeof(script)){.waits = rig->version == HTTP_2};
    rig->version = HTTP_1_1; /* a WebSocket is never carried over HTTP/2 */
    converse("three", BEGINNING "2THREE|", BEGINNING "2THREE|", REASON_NONE);
    converse("forbidden", BEGINNING, BEGINNING "2THREE|", REASON_BLOCKED);
    converse(large, BEGINNING, BEGINNING "2THREE|", REASON_UNREADABLE_REQUEST);
    script.replies = true;
    converse("forbidden", BEGINNING, BEGINNING "2THREE|1no|", REASON_NONE);
}

static void run(void **test)
{
    rigs_run(*(void (**)(void)) * test);
}

#define RIG_TEST(function)                                                                         \
    {                                                                                              \
        .name = #function, .test_func = run, .initial_state = &(void (*)(void))                    \
        {                                                                                          \
            function                                                                               \
        }                                                                                          \
    }

int main(void)
{
    static const struct stage_ops *stages[] = {&bystander_stage, &probe_stage, &bystander_stage,
                                               NULL};
    const struct CMUnitTest tests[] = {
        RIG_TEST(bodies_pass),
        RIG_TEST(requests_are_refused),
        RIG_TEST(unreadable_requests_are_refused),
        RIG_TEST(responses_are_refused),
        RIG_TEST(a_held_body_is_asked_for),
        RIG_TEST(a_source_is_stopped),
        RIG_TEST(a_large_body_takes_turns),
        RIG_TEST(a_stage_fetches),
        RIG_TEST(messages_pass),
    };

    rigs_open(stages);
    return cmocka_run_group_tests(tests, NULL, NULL);
}

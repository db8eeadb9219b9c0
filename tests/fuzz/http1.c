/* One HTTP/1 message, head and body. It reads the same however it is split. If we accept it, strict
 * llhttp frames it as we do, and does the same for the bytes that we would forward. */
#include "tests/fuzz/fuzz.h"

#include <llhttp/llhttp.h>

#include "proxy/wire/http1.h"
#include "proxy/wire/http1_body.h"

enum kind { REQUEST, RESPONSE, RESPONSE_TO_HEAD };

struct message {
    enum parse result;
    const char *problem;
    struct http_head head;
    struct http1_body reader;
    struct buffer body;
    size_t head_size, size;
};

static void read_body(struct message *message, struct slice input, size_t arrived, size_t step)
{
    http1_body_begin(&message->reader, &message->head);
    for (message->size = message->head_size;;) {
        struct slice bytes = slice_skip(slice_take(input, arrived), message->size), data;
        size_t offered = bytes.length;

        message->result = http1_body_read(&message->reader, &bytes, &data);
        message->size += offered - bytes.length;
        buffer_append(&message->body, data);
        if (message->result != PARSE_MORE || (bytes.length == offered && arrived >= input.length))
            break;
        if (bytes.length == offered)
            arrived += step;
    }
    message->problem = message->reader.problem;
    if (message->head.framing == FRAMING_CLOSE)
        message->result = PARSE_DONE;
}

/* Reads `input` as if it arrived `step` bytes at a time. */
static struct message read_message(struct slice input, enum kind kind, size_t step)
{
    struct message message = {.result = PARSE_MORE};
    size_t arrived = 0, scanned = 0;

    while (!message.head_size && arrived < input.length)
        message.head_size = http1_measure_head(slice_take(input, arrived += step), &scanned);
    if (!message.head_size)
        return message;

    struct slice head = slice_take(input, message.head_size);

    message.problem = kind == REQUEST
                          ? http1_parse_request(head, &message.head)
                          : http1_parse_response(head, kind == RESPONSE_TO_HEAD, &message.head);
    if (message.problem)
        message.result = PARSE_ERROR;
    else
        read_body(&message, input, arrived, step);
    return message;
}

static void message_free(struct message *message)
{
    http_head_free(&message->head);
    http1_body_free(&message->reader);
    buffer_free(&message->body);
}

static struct buffer write_message(const struct message *message, enum kind kind)
{
    bool chunked = message->head.framing == FRAMING_MARKED;
    size_t length = buffer_length(&message->body);
    char line[CHUNK_START_SIZE];
    struct buffer out = {0};

    if (kind == REQUEST)
        http1_write_request(&out, &message->head, NULL);
    else
        http1_write_response(&out, &message->head, kind == RESPONSE_TO_HEAD);
    if (chunked && length)
        buffer_append(&out, http1_chunk_start(length, line));
    buffer_append(&out, buffer_slice(&message->body));
    if (chunked) {
        buffer_append(&out, length ? SLICE("\r\n0\r\n") : SLICE("0\r\n"));
        http1_write_trailers(&out, &message->reader.trailers);
    }
    return out;
}

struct opinion {
    enum kind kind;
    enum parse result;
    struct buffer body;
    size_t size; /* of the message, or of what precedes the error */
};

/* llhttp leaves it to its caller to know which responses have no body (RFC 9112, section 6.3). */
static int on_head(llhttp_t *parser)
{
    const struct opinion *opinion = parser->data;
    unsigned status = parser->status_code;

    return opinion->kind == RESPONSE_TO_HEAD ||
           (opinion->kind == RESPONSE && (status < 200 || status == 204 || status == 304));
}

static int on_body(llhttp_t *parser, const char *data, size_t length)
{
    buffer_append(&((struct opinion *)parser->data)->body, (struct slice){data, length});
    return 0;
}

static int on_end(llhttp_t *parser)
{
    ((struct opinion *)parser->data)->result = PARSE_DONE;
    return HPE_PAUSED;
}

/* llhttp knows a fixed list of methods and versions, and fewer characters in a target than clients
 * send. None frames a message, so it gets a stand-in for the request line. */
static struct opinion ask_llhttp(struct slice input, enum kind kind)
{
    static const llhttp_settings_t settings = {
        .on_headers_complete = on_head, .on_body = on_body, .on_message_complete = on_end};
    struct opinion opinion = {.kind = kind, .result = PARSE_MORE, .size = input.length};
    struct slice rest = input;
    llhttp_t parser;

    llhttp_init(&parser, kind == REQUEST ? HTTP_REQUEST : HTTP_RESPONSE, &settings);
    parser.data = &opinion;
    if (kind == REQUEST) {
        slice_split(&rest, ' ');
        slice_split(&rest, ' ');

        const char *line =
            slice_starts_with(rest, SLICE("HTTP/1.0")) ? "POST / HTTP/1.0" : "POST / HTTP/1.1";

        rest = slice_skip(rest, strlen("HTTP/1.1"));
        REQUIRE(llhttp_execute(&parser, line, strlen(line)) == HPE_OK);
    }
    if (llhttp_execute(&parser, rest.data, rest.length) == HPE_OK) {
        llhttp_finish(&parser);
        return opinion;
    }
    opinion.size = (size_t)(llhttp_get_error_pos(&parser) - input.data);
    if (opinion.result != PARSE_DONE)
        opinion.result = PARSE_ERROR;
    return opinion;
}

/* The line in which llhttp stopped, which may be just after the byte that it refused. */
static struct slice line_at(struct slice input, size_t offset)
{
    const char *newline = offset ? memrchr(input.data, '\n', offset - 1) : NULL;
    struct slice rest = slice_skip(input, newline ? (size_t)(newline + 1 - input.data) : 0);

    return slice_split(&rest, '\n');
}

static bool has_framing_field(struct slice lines)
{
    while (lines.length) {
        struct slice line = slice_split(&lines, '\n'), name = slice_split(&line, ':');

        if (slice_equals_nocase(name, SLICE("content-length")) ||
            slice_equals_nocase(name, SLICE("transfer-encoding")))
            return true;
    }
    return false;
}

/* Where we accept what llhttp refuses. None of it is forwarded as it came. */
static bool is_known_leeway(const struct message *ours, struct slice input, size_t error_at)
{
    struct slice line = line_at(input, error_at);

    if (error_at <= ours->head_size)
        return ours->head.status != 0; /* as a server's repeated length */
    /* The syntax of a chunk extension, or a trailer that we drop. */
    return memchr(line.data, ';', line.length) ||
           has_framing_field(slice_skip(slice_take(input, error_at), ours->head_size));
}

static void compare(const struct message *ours, struct slice input, enum kind kind, bool forwarded)
{
    struct buffer copy = {0};

    /* llhttp does not take a tab after a value for white space, as RFC 9110 section 5.5 does. */
    buffer_append(&copy, input);
    for (size_t i = 0; !forwarded && i < ours->head_size; i++)
        if (copy.data[i] == '\t')
            copy.data[i] = ' ';

    struct opinion theirs = ask_llhttp(buffer_slice(&copy), kind);

    if (forwarded || theirs.result != PARSE_ERROR || !is_known_leeway(ours, input, theirs.size)) {
        REQUIRE(theirs.result == PARSE_DONE);
        REQUIRE(theirs.size == ours->size);
        REQUIRE(buffers_equal(&theirs.body, &ours->body));
    }
    buffer_free(&theirs.body);
    buffer_free(&copy);
}

static void check_forwarded(const struct message *first, enum kind kind)
{
    struct buffer bytes = write_message(first, kind);
    struct message again = read_message(buffer_slice(&bytes), kind, buffer_length(&bytes));

    /* The writer adds a few fields, which may take a head past the limit on their number. */
    if (first->head.fields.count + 8 < HTTP_FIELDS_MAX) {
        REQUIRE(again.result == PARSE_DONE && again.size == buffer_length(&bytes));
        REQUIRE(buffers_equal(&again.body, &first->body));
        REQUIRE(slice_equals(again.head.method, first->head.method));
        REQUIRE(slice_equals(again.head.target, first->head.target));
        REQUIRE(again.head.status == first->head.status);
        compare(&again, buffer_slice(&bytes), kind, true);
    }
    message_free(&again);
    buffer_free(&bytes);
}

static void check(struct slice input, enum kind kind)
{
    struct message whole = read_message(input, kind, input.length);
    struct message split = read_message(input, kind, 1 + pick(input, 7));

    REQUIRE(split.result == whole.result && split.problem == whole.problem);
    REQUIRE(split.size == whole.size && buffers_equal(&split.body, &whole.body));
    if (whole.result == PARSE_DONE) {
        REQUIRE(kind != REQUEST || http1_detect(input) == PARSE_DONE);
        /* Parsers may differ on a mended response, and so its connection is not used again. */
        if (!whole.head.mended && !whole.reader.mended)
            compare(&whole, input, kind, false);
        /* A CONNECT ends at the proxy, and a request that names no host is refused. */
        if (kind != REQUEST || (whole.head.target.length && whole.head.authority.length))
            check_forwarded(&whole, kind);
    }
    message_free(&whole);
    message_free(&split);
}

static void fuzz(struct slice input)
{
    enum parse early = http1_detect(slice_take(input, pick(input, input.length + 1)));

    REQUIRE(early == PARSE_MORE || early == http1_detect(input));
    if (slice_starts_with(input, SLICE("HTTP/"))) {
        check(input, RESPONSE);
        check(input, RESPONSE_TO_HEAD);
    } else {
        check(input, REQUEST);
    }
}

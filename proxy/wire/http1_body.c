#include "proxy/wire/http1_body.h"

#include "common/text.h"
#include "proxy/wire/http1.h"

void http1_body_begin(struct http1_body *body, const struct http_head *head)
{
    http1_body_free(body);
    if (head->framing == FRAMING_LENGTH)
        *body = (struct http1_body){.state = BODY_COUNTED, .remaining = head->length};
    else if (head->framing == FRAMING_MARKED)
        body->state = BODY_CHUNK_SIZE;
    else if (head->framing == FRAMING_CLOSE)
        body->state = BODY_UNTIL_CLOSE;
    body->from_server = head->status != 0;
}

void http1_body_free(struct http1_body *body)
{
    http_fields_free(&body->trailers);
    *body = (struct http1_body){0};
}

/* Each reader below returns whether it moved on to the next state. */
static bool refuse(struct http1_body *body, const char *problem)
{
    body->problem = problem;
    return false;
}

static bool read_data(struct http1_body *body, struct slice *bytes, struct slice *data)
{
    *data = body->remaining < bytes->length ? slice_take(*bytes, (size_t)body->remaining) : *bytes;
    *bytes = slice_skip(*bytes, data->length);
    body->remaining -= data->length;
    if (body->remaining)
        return false;
    body->state = body->state == BODY_COUNTED ? BODY_DONE : BODY_CHUNK_END;
    return true;
}

/* Extensions are dropped. They may not hide the end of the line inside a quoted string. */
static bool are_extensions(struct slice text)
{
    bool quoted = false;

    for (size_t i = 0; i < text.length; i++) {
        if (quoted && text.data[i] == '\\')
            i++;
        else if (text.data[i] == '"')
            quoted = !quoted;
    }
    return !quoted && http_is_field_value(text) &&
           (text.length == 0 || slice_starts_with(slice_trim(text), SLICE(";")));
}

/* Lets pass what only a server may send. */
static bool tolerate(struct http1_body *body)
{
    body->mended |= body->from_server;
    return body->from_server;
}

static bool read_chunk_size(struct http1_body *body, struct slice *bytes)
{
    struct slice window = slice_take(*bytes, CHUNK_LINE_MAX), rest = window;
    struct slice line = slice_split(&rest, '\n');
    uint64_t size = 0;
    size_t digits = 0;

    if (line.length == window.length)
        return window.length == CHUNK_LINE_MAX && refuse(body, "a chunk's first line is too long");

    bool has_return = line.length && line.data[line.length - 1] == '\r';

    if (!has_return && !tolerate(body))
        return refuse(body, "a chunk's first line ends without a carriage return");
    for (int digit; (digit = text_hex_digit(line.data[digits])) >= 0; digits++) {
        if (size >> 59)
            return refuse(body, "a chunk is too large");
        size = size << 4 | (unsigned)digit;
    }

    struct slice tail = slice_skip(slice_take(line, line.length - has_return), digits);
    bool size_is_clear = tail.length && tail.data[0] && strchr(" \t;", tail.data[0]);

    if (digits == 0 || !(are_extensions(tail) || (size_is_clear && tolerate(body))))
        return refuse(body, "a chunk does not start with its size in hex");
    *bytes = slice_skip(*bytes, line.length + 1);
    body->remaining = size;
    body->state = size ? BODY_CHUNK_DATA : BODY_TRAILERS;
    return true;
}

static bool read_chunk_end(struct http1_body *body, struct slice *bytes)
{
    bool bare = slice_starts_with(*bytes, SLICE("\n")) && tolerate(body);
    struct slice expected = bare ? SLICE("\n") : SLICE("\r\n");
    struct slice end = slice_take(*bytes, expected.length);

    if (!slice_starts_with(expected, end))
        return refuse(body, "a chunk is longer than its size says");
    if (end.length < expected.length)
        return false;
    *bytes = slice_skip(*bytes, end.length);
    body->state = BODY_CHUNK_SIZE;
    return true;
}

static bool read_trailers(struct http1_body *body, struct slice *bytes)
{
    size_t length = http1_measure_head(slice_take(*bytes, TRAILERS_MAX), &body->scanned);

    if (length == 0)
        return bytes->length >= TRAILERS_MAX && refuse(body, "the trailers are too large");
    body->problem = http1_parse_trailers(slice_take(*bytes, length),
                                         body->from_server ? FROM_SERVER : FROM_CLIENT,
                                         &body->trailers, &body->mended);
    if (body->problem)
        return false;
    *bytes = slice_skip(*bytes, length);
    body->state = BODY_DONE;
    return true;
}

enum parse http1_body_read(struct http1_body *body, struct slice *bytes, struct slice *data)
{
    *data = (struct slice){0};
    for (bool moved = !body->problem; moved && data->length == 0;) {
        switch (body->state) {
        case BODY_DONE:
            return PARSE_DONE;
        case BODY_UNTIL_CLOSE:
            *data = *bytes;
            *bytes = slice_skip(*bytes, bytes->length);
            return PARSE_MORE;
        case BODY_COUNTED:
        case BODY_CHUNK_DATA:
            moved = read_data(body, bytes, data);
            break;
        case BODY_CHUNK_SIZE:
            moved = read_chunk_size(body, bytes);
            break;
        case BODY_CHUNK_END:
            moved = read_chunk_end(body, bytes);
            break;
        case BODY_TRAILERS:
            moved = read_trailers(body, bytes);
            break;
        }
    }
    return body->problem ? PARSE_ERROR : body->state == BODY_DONE ? PARSE_DONE : PARSE_MORE;
}

struct slice http1_chunk_start(size_t size, char text[CHUNK_START_SIZE])
{
    size_t first = CHUNK_START_SIZE;

    text[--first] = '\n';
    text[--first] = '\r';
    do
        text[--first] = "0123456789abcdef"[size % 16];
    while (size /= 16);
    return (struct slice){text + first, CHUNK_START_SIZE - first};
}

/* The readers of WebSocket frames, gRPC prefixes and byte ranges. The first two give the same
 * result however their input is split, and what is written from a result reads back as that result.
 */
#include "tests/fuzz/fuzz.h"

#include "content/grpc.h"
#include "content/websocket.h"
#include "proxy/wire/http_range.h"

/* Writes each message again, as the proxy would. */
static enum websocket_read relay(struct slice wire, size_t step, struct buffer *out)
{
    struct websocket_reader reader = {.limit = 1000};
    enum websocket_read result = WEBSOCKET_MORE;
    struct slice come = slice_take(wire, 0);

    while (result == WEBSOCKET_MORE && come.length < wire.length) {
        come = slice_take(wire, come.length + step);
        while ((result = websocket_read(&reader, &come)) == WEBSOCKET_MESSAGE) {
            REQUIRE(reader.message.payload.length <= reader.limit);
            websocket_write(out, &reader.message);
        }
        wire = slice_skip(wire, (size_t)(come.data - wire.data));
    }
    websocket_reader_free(&reader);
    return result;
}

static void fuzz_websocket(struct slice input)
{
    struct buffer whole = {0}, split = {0}, again = {0};

    REQUIRE(relay(input, input.length, &whole) == relay(input, 1, &split));
    REQUIRE(slice_equals(buffer_slice(&whole), buffer_slice(&split)));
    REQUIRE(relay(buffer_slice(&whole), 7, &again) == WEBSOCKET_MORE);
    REQUIRE(slice_equals(buffer_slice(&whole), buffer_slice(&again)));
    buffer_free(&whole);
    buffer_free(&split);
    buffer_free(&again);
}

static void fuzz_grpc(struct slice input)
{
    struct grpc_reader whole = {0}, split = {0};
    size_t end = 0;

    for (size_t i = 0; i < input.length; i++)
        end = grpc_read(&split, slice_take(slice_skip(input, i), 1)) ? i + 1 : end;
    REQUIRE(grpc_read(&whole, input) == end && whole.compressed == split.compressed);
}

static void fuzz_range(struct slice input)
{
    struct http_head head = {0};
    struct http_range range, range_again;
    struct http_span span, span_again;

    if (http_range_parse(input, &range)) {
        http_range_request(&head, &range);
        REQUIRE(http_range_parse(http_fields_get(&head.fields, SLICE("range")), &range_again));
        REQUIRE(memcmp(&range, &range_again, sizeof(range)) == 0);
        if (http_range_resolve(&range, 1000, &span))
            REQUIRE(span.first + span.length <= 1000);
    }
    if (http_span_parse(input, &span)) {
        http_span_answer(&head, &span);
        REQUIRE(
            http_span_parse(http_fields_get(&head.fields, SLICE("content-range")), &span_again));
        REQUIRE(memcmp(&span, &span_again, sizeof(span)) == 0 && head.length == span.length);
    }
    http_head_free(&head);
}

static void fuzz(struct slice input)
{
    fuzz_websocket(input);
    fuzz_grpc(input);
    fuzz_range(input);
}

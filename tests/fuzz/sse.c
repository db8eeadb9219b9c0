/* A stream of server-sent events: no byte is lost, and no split changes an event. */
#include "tests/fuzz/fuzz.h"

#include "common/text.h"
#include "content/sse.h"

static void describe(struct slice input, size_t step, struct buffer *out)
{
    struct sse_reader reader = {.limit = SIZE_MAX};
    struct buffer raw = {0};
    struct sse_event event;

    for (struct slice rest = input; rest.length; rest = slice_skip(rest, step)) {
        struct slice piece = slice_take(rest, step);
        while (sse_next(&reader, &piece, &event) == SSE_EVENT) {
            buffer_append(&raw, event.raw);
            text_json(out, event.type);
            text_json(out, event.data);
        }
    }
    buffer_append(&raw, sse_unfinished(&reader));
    REQUIRE(slice_equals(buffer_slice(&raw), input));
    buffer_free(&raw);
    sse_reader_free(&reader);
}

static void fuzz(struct slice input)
{
    struct buffer whole = {0}, split = {0};

    describe(input, SIZE_MAX, &whole);
    describe(input, 1 + pick(input, 9), &split);
    REQUIRE(buffers_equal(&whole, &split));
    buffer_free(&whole);
    buffer_free(&split);
}

#include "tests/unit/bytes.h"

#include "proxy/wire/http1.h"
#include "proxy/wire/http1_body.h"

/* Describes what the reader makes of input that arrives `step` bytes at a time: the data, and then
 * the problem, or the trailers and what is left, or that it wants more. */
static void describe(const struct http_head *head, struct slice input, size_t step,
                     struct buffer *out)
{
    struct http1_body body = {0};
    enum parse result = PARSE_MORE;
    size_t used = 0;

    http1_body_begin(&body, head);
    for (size_t arrived = 0; result == PARSE_MORE && arrived < input.length + step;) {
        struct slice bytes = fenced(slice_skip(slice_take(input, arrived), used)), data;
        size_t offered = bytes.length;

        result = http1_body_read(&body, &bytes, &data);
        buffer_append(out, data);
        used += offered - bytes.length;
        if (bytes.length == offered)
            arrived += step;
    }
    buffer_append_byte(out, '|');
    if (result == PARSE_DONE) {
        http1_write_trailers(out, &body.trailers);
        buffer_append(out, slice_skip(input, used));
    } else {
        buffer_append(out, slice_of(result == PARSE_MORE ? "more" : body.problem));
    }
    http1_body_free(&body);
}

static const char *read_as(enum framing framing, uint64_t length, struct slice input)
{
    static struct buffer whole;
    struct http_head head = {.framing = framing, .length = length};
    size_t smallest_step = 1 + input.length / 256;

    buffer_clear(&whole);
    describe(&head, input, input.length, &whole);
    for (size_t step = smallest_step; step < smallest_step + 8; step++) {
        struct buffer split = {0};

        describe(&head, input, step, &split);
        assert_drained(&split, buffer_slice(&whole));
    }
    return buffer_text(&whole);
}

static const char *chunked(const char *input)
{
    return read_as(FRAMING_MARKED, 0, slice_of(input));
}

TEST(a_body_ends_where_its_framing_says)
{
    assert_string_equal(read_as(FRAMING_NONE, 0, SLICE("next")), "|\r\nnext");
    assert_string_equal(read_as(FRAMING_LENGTH, 4, SLICE("bodynext")), "body|\r\nnext");
    assert_string_equal(read_as(FRAMING_LENGTH, 5, SLICE("body")), "body|more");
    assert_string_equal(read_as(FRAMING_CLOSE, 0, SLICE("0\r\n\r\n")), "0\r\n\r\n|more");
}

TEST(chunks_lose_their_framing_and_their_extensions)
{
    assert_string_equal(chunked("3\r\nabc\r\n00A;n=\"v\\\"\"\r\n0\r\n\r\n56789\r\n0\r\n\r\nnext"),
                        "abc0\r\n\r\n56789|\r\nnext");
    assert_string_equal(chunked("3\r\nabc\r\n0\r\n"), "abc|more");
    assert_string_equal(chunked("7fffffffffffffff\r\nabc"), "abc|more");
}

TEST(trailers_cannot_frame_or_route)
{
    assert_string_equal(chunked("0\r\nSum: 1\r\nContent-Length: 5\r\nHost: b.test\r\n\r\nnext"),
                        "|Sum: 1\r\n\r\nnext");
    assert_string_equal(chunked("0\r\nTransfer-Encoding: chunked\r\n\r\nnext"), "|\r\nnext");
}

TEST(bad_chunks_are_refused)
{
    const char *cases[][2] = {
        {"\r\n", "size in hex"},
        {"0x3\r\nabc\r\n", "size in hex"},
        {"-3\r\n", "size in hex"},
        {" 3\r\n", "size in hex"},
        {"3;a\rb\r\n", "size in hex"},
        {"3;a=\"\r\n\"\r\n", "size in hex"},
        {"3\nabc\r\n", "carriage return"},
        {"10000000000000003\r\nabc\r\n", "too large"},
        {"3\r\nabcd\r\n", "abc|a chunk is longer"},
        {"3\r\nabc\n0\r\n\r\n", "abc|a chunk is longer"},
        {"0\r\n\n", "carriage return"},
        {"0\r\nGET / HTTP/1.1\r\n\r\n", "no colon"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_contains(chunked(cases[i][0]), cases[i][1]);
}

TEST(lines_and_trailers_are_bounded)
{
    struct buffer input = {0};

    buffer_printf(&input, "%0*d\r\n\r\n", CHUNK_LINE_MAX - 2, 0);
    assert_string_equal(chunked(buffer_text(&input)), "|\r\n");
    buffer_clear(&input);
    buffer_printf(&input, "%0*d\r\n\r\n", CHUNK_LINE_MAX - 1, 0);
    assert_contains(chunked(buffer_text(&input)), "too long");
    buffer_clear(&input);
    buffer_printf(&input, "0\r\nA: %0*d\r\n\r\n", TRAILERS_MAX, 0);
    assert_contains(chunked(buffer_text(&input)), "trailers are too large");
    buffer_free(&input);
}

TEST(writes_the_start_of_a_chunk)
{
    char text[CHUNK_START_SIZE];

    assert_slice(http1_chunk_start(0, text), SLICE("0\r\n"));
    assert_slice(http1_chunk_start(0xfedcba98, text), SLICE("fedcba98\r\n"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_body_ends_where_its_framing_says),
        cmocka_unit_test(chunks_lose_their_framing_and_their_extensions),
        cmocka_unit_test(trailers_cannot_frame_or_route),
        cmocka_unit_test(bad_chunks_are_refused),
        cmocka_unit_test(lines_and_trailers_are_bounded),
        cmocka_unit_test(writes_the_start_of_a_chunk),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

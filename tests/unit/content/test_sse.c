#include "tests/unit/bytes.h"

#include "content/sse.h"

static void expect_at_every_split(struct slice stream, size_t limit, const char *expected)
{
    for (size_t at = 0; at <= stream.length; at++) {
        struct slice pieces[] = {slice_take(stream, at), slice_skip(stream, at)};
        struct sse_reader reader = {.limit = limit};
        struct buffer seen = {0};
        struct sse_event event;
        enum sse_step step;

        for (size_t i = 0; i < COUNT_OF(pieces); i++) {
            while ((step = sse_next(&reader, &pieces[i], &event)) != SSE_MORE) {
                if (step == SSE_TOO_LARGE)
                    buffer_append_byte(&seen, '!');
                else
                    buffer_printf(&seen, "%.*s<%.*s>", SLICE_ARGS(event.type),
                                  SLICE_ARGS(event.data));
            }
        }
        assert_string_equal(buffer_text(&seen), expected);
        buffer_free(&seen);
        sse_reader_free(&reader);
    }
}

TEST(events_are_the_same_at_every_split)
{
    expect_at_every_split(SLICE("\xef\xbb\xbf"
                                "data:a\r\n\r\n: ping\n\nevent: e\ndata:  b:c\ndata\ndata: d\r\r"
                                "data: never ends\n"),
                          100, "<a><>e< b:c\n\nd>");
}

TEST(an_event_past_the_limit_is_dropped_alone)
{
    expect_at_every_split(SLICE("data: a\n\ndata: much too long\ndata: x\n\ndata: b\n\n"), 12,
                          "<a>!<b>");
}

TEST(rewriting_keeps_the_other_fields)
{
    struct sse_event event = {.raw = SLICE("id: 7\r\ndata: old\r\nevent: e\r\n\r\n")};
    struct buffer out = {0};

    sse_rewrite(&event, SLICE("one\ntwo"), &out);
    assert_string_equal(buffer_text(&out), "id: 7\nevent: e\ndata: one\ndata: two\n\n");
    buffer_free(&out);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(events_are_the_same_at_every_split),
        cmocka_unit_test(an_event_past_the_limit_is_dropped_alone),
        cmocka_unit_test(rewriting_keeps_the_other_fields),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

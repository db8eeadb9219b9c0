#include "tests/unit/bytes.h"

#include "proxy/wire/h2_frames.h"

enum { DATA = 0, HEADERS = 1, RST_STREAM = 3, WINDOW_UPDATE = 8, END_STREAM = 1 };

/* Its payload looks like frames on stream 1. */
static void add_frame(struct buffer *out, char type, char flags, char id)
{
    const char header[] = {0, 0, 9, type, flags, 0, 0, 0, id};

    buffer_append(out, (struct slice){header, sizeof(header)});
    buffer_append(out, SLICE("\0\0\0\0\0\0\0\0\1"));
}

/* Checks that it reads the same however it is split. */
static bool passes(struct slice input)
{
    bool whole = h2_frames_check(&(struct h2_frames){0}, input) == input.length;

    for (size_t step = 1; step < 40; step++) {
        struct h2_frames frames = {0};
        bool split = true;

        for (struct slice rest = input; split && rest.length; rest = slice_skip(rest, step))
            split = h2_frames_check(&frames, fenced(slice_take(rest, step))) ==
                    slice_take(rest, step).length;
        assert_int_equal(split, whole);
    }
    return whole;
}

TEST(only_a_message_frame_after_the_end_of_its_stream_is_refused)
{
    const struct {
        char first, flags, second, id;
        bool passes;
    } cases[] = {
        {HEADERS, 0, DATA, 1, true},
        {HEADERS, END_STREAM, HEADERS, 3, true},
        {HEADERS, END_STREAM, WINDOW_UPDATE, 1, true},
        {HEADERS, END_STREAM, RST_STREAM, 1, true},
        {WINDOW_UPDATE, END_STREAM, DATA, 1, true},
        {HEADERS, END_STREAM, DATA, 1, false},
        {DATA, END_STREAM, HEADERS, 1, false},
        {RST_STREAM, 0, DATA, 1, false},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer input = {0};

        buffer_append(&input, SLICE("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"));
        add_frame(&input, cases[i].first, cases[i].flags, 1);
        add_frame(&input, cases[i].second, 0, cases[i].id);
        assert_int_equal(passes(buffer_slice(&input)), cases[i].passes);
        buffer_free(&input);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_message_frame_after_the_end_of_its_stream_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

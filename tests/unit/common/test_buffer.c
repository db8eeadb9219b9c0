#include "tests/unit/bytes.h"

TEST(an_empty_buffer_is_usable)
{
    struct buffer buffer = {0};

    buffer_append(&buffer, (struct slice){0});
    buffer_consume(&buffer, 9);
    assert_int_equal(buffer_slice(&buffer).length, 0);
    assert_string_equal(buffer_text(&buffer), "");
    buffer_free(&buffer);
}

TEST(appends_text_and_numbers)
{
    struct buffer buffer = {0};

    buffer_append_number(&buffer, 0);
    buffer_append_byte(&buffer, ' ');
    buffer_append_number(&buffer, UINT64_MAX);
    buffer_printf(&buffer, "%*s", 1000, "end");
    assert_int_equal(buffer_length(&buffer), 1022);
    assert_slice(slice_take(buffer_slice(&buffer), 23), SLICE("0 18446744073709551615 "));
    buffer_consume(&buffer, 1019);
    assert_string_equal(buffer_text(&buffer), "end");
    assert_drained(&buffer, SLICE("end"));
}

TEST(a_queue_keeps_its_order_and_does_not_grow)
{
    struct buffer buffer = {0};
    uint8_t written = 0, read = 0;

    for (size_t round = 0; round < 2000; round++) {
        while (buffer_length(&buffer) < 200)
            buffer_append_byte(&buffer, (char)written++);
        assert_int_equal((uint8_t)buffer_slice(&buffer).data[0], read);
        buffer_consume(&buffer, round % 150);
        read += round % 150;
    }
    assert_true(buffer.capacity <= 1024);
    buffer_free(&buffer);
}

TEST(slices_are_split_trimmed_and_read_as_numbers)
{
    struct slice rest = SLICE("a,,b");
    uint64_t number;

    assert_slice(slice_split(&rest, ','), SLICE("a"));
    assert_slice(slice_split(&rest, ','), SLICE(""));
    assert_slice(slice_split(&rest, ','), SLICE("b"));
    assert_int_equal(rest.length, 0);
    assert_slice(slice_trim(SLICE(" \ta b\r\n")), SLICE("a b"));
    assert_true(slice_to_number(SLICE("18446744073709551615"), &number) && number == UINT64_MAX);
    assert_false(slice_to_number(SLICE("18446744073709551616"), &number));
    assert_false(slice_to_number(SLICE("+1"), &number));
    assert_false(slice_to_number(SLICE(""), &number));
}

TEST(releasing_what_is_consumed_keeps_the_rest)
{
    enum { SIZE = 5 << 20, PRIME = 251 };
    struct buffer buffer = {0};

    for (size_t i = 0; i < SIZE; i++)
        buffer_append_byte(&buffer, (char)(1 + i % PRIME));
    for (size_t at = 0, step = 1; at < SIZE; at += step, step = step * 7 % 20011) {
        struct slice part = slice_take(buffer_slice(&buffer), step);

        for (size_t i = 0; i < part.length; i++)
            require(part.data[i] == (char)(1 + (at + i) % PRIME), "byte %zu is lost", at + i);
        buffer_consume_and_release(&buffer, part.length);
    }
    assert_int_equal(buffer.data[SIZE / 2], 0);
    buffer_free(&buffer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_empty_buffer_is_usable),
        cmocka_unit_test(appends_text_and_numbers),
        cmocka_unit_test(a_queue_keeps_its_order_and_does_not_grow),
        cmocka_unit_test(releasing_what_is_consumed_keeps_the_rest),
        cmocka_unit_test(slices_are_split_trimmed_and_read_as_numbers),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

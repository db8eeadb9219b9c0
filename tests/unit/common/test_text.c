#include "tests/unit/bytes.h"

#include "common/text.h"

#define assert_becomes(encode, input, expected)                                                    \
    do {                                                                                           \
        struct buffer out_ = {0};                                                                  \
        encode(&out_, fenced(SLICE(input)));                                                       \
        assert_drained(&out_, SLICE(expected));                                                    \
    } while (0)

TEST(json_is_printable_ascii)
{
    assert_becomes(text_json, "", "\"\"");
    assert_becomes(text_json, "a\"b\\c", "\"a\\\"b\\\\c\"");
    assert_becomes(text_json, "\0\n\x7f", "\"\\u0000\\u000a\\u007f\"");
    assert_becomes(text_json, "ü€😀", "\"\\u00fc\\u20ac\\ud83d\\ude00\"");
}

TEST(json_replaces_invalid_utf8)
{
    assert_becomes(text_json, "\xc3", "\"\\ufffd\"");
    assert_becomes(text_json, "\xc3\"", "\"\\ufffd\\\"\"");
    assert_becomes(text_json, "\xc0\xaf", "\"\\ufffd\\ufffd\"");
    assert_becomes(text_json, "\xed\xa0\x80", "\"\\ufffd\\ufffd\\ufffd\"");
    assert_becomes(text_json, "\xf4\x90\x80\x80", "\"\\ufffd\\ufffd\\ufffd\\ufffd\"");
}

TEST(a_terminal_gets_no_control_byte)
{
    assert_becomes(text_printable, "a b~\033[2J\x9b\x7f\0", "a b~\\x1b[2J\\x9b\\x7f\\x00");
}

TEST(a_shell_word_stays_one_word)
{
    assert_becomes(text_shell_word, "a.test:443/x_y", "a.test:443/x_y");
    assert_becomes(text_shell_word, "", "''");
    assert_becomes(text_shell_word, "*.a.test", "'*.a.test'");
    assert_becomes(text_shell_word, "~x", "'~x'");
    assert_becomes(text_shell_word, "$(id) `id`", "'$(id) `id`'");
    assert_becomes(text_shell_word, "it's\\", "'it'\\''s'\\\\''");
}

TEST(base64_goes_both_ways)
{
    const char *bad[] = {"Z", "Zg=x", "Z g", "Zm9v-_", "Zg==="};
    struct buffer out = {0};

    assert_becomes(text_base64, "", "");
    assert_becomes(text_base64, "f", "Zg==");
    assert_becomes(text_base64, "\xfb\xff\0o", "+/8Abw==");
    assert_true(text_from_base64(&out, SLICE("+/8Abw==")));
    assert_true(text_from_base64(&out, SLICE("Zm8")));
    assert_drained(&out, SLICE("\xfb\xff\0ofo"));
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(text_from_base64(&out, slice_of(bad[i])));
    buffer_free(&out);
}

TEST(hex_and_percent_escapes)
{
    assert_becomes(text_hex, "\0\x7f\xff", "007fff");
    assert_becomes(text_from_percent, "%2f%2F%00%2541", "//\0%41");
    assert_becomes(text_from_percent, "%zz%+%4", "%zz%+%4");
    assert_int_equal(text_hex_digit('F'), 15);
    assert_int_equal(text_hex_digit('\0'), -1);
}

TEST(basic_credentials_always_have_a_colon)
{
    assert_becomes(text_basic_credentials, "me:p%40ss", "Basic bWU6cEBzcw==");
    assert_becomes(text_basic_credentials, "token", "Basic dG9rZW46");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(json_is_printable_ascii),
        cmocka_unit_test(json_replaces_invalid_utf8),
        cmocka_unit_test(a_terminal_gets_no_control_byte),
        cmocka_unit_test(a_shell_word_stays_one_word),
        cmocka_unit_test(base64_goes_both_ways),
        cmocka_unit_test(hex_and_percent_escapes),
        cmocka_unit_test(basic_credentials_always_have_a_colon),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

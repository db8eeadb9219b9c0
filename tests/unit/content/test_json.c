#include "tests/unit/bytes.h"

#include "tests/json_oracle.h"

static const char *const valid[] = {
    "0",
    " -0.5E-7\r\n",
    "[]",
    "{}",
    "null",
    "[1e5,10,true,false,[[]],{\"\":{}}]",
    "{\"name\" : \"a long enough string\\n\\\\\\\"\\/\\b\\f\\r\\t\", \"id\":[ 1 , 2 ]}",
    "\"\\u00e9\\u20AC\\ud83d\\ude00\\u0000 \xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80\x7f\"",
    "\"half a pair: \\ud83d\"",
};

static const char *const invalid[] = {
    "",
    " ",
    "01",
    "-",
    "1.",
    "1.e1",
    "1e",
    "1e+",
    "+1",
    ".5",
    "tru",
    "True",
    "NaN",
    "[1,]",
    "[,1]",
    "[1 2]",
    "[1}",
    "{]",
    "{\"a\"}",
    "{\"a\":}",
    "{\"a\":1,}",
    "{a:1}",
    "{1:1}",
    "{} {}",
    "[",
    "]",
    "\"a",
    "'a'",
    "\"\\x\"",
    "\"\\u12g4\"",
    "\"\t\"",
    "\"\xc0\xaf\"",
    "\"\xed\xa0\x80\"",
    "\"\xf4\x90\x80\x80\"",
    "\"\xe2\x82\"",
    "\"\x80\"",
    "\xef\xbb\xbf{}",
    "/**/1",
};

static void check_every_split(const char *sample, bool expected)
{
    struct slice text = slice_of(sample);

    assert_int_equal(json_check(text, 0, NULL), expected);
    json_require_same_as_jansson(text);
    json_require_same_when_split(text, 1, 1);
    for (size_t at = 0; at <= text.length; at++)
        json_require_same_when_split(text, at, SIZE_MAX);
}

TEST(every_split_gives_the_same_tokens_and_verdict)
{
    for (size_t i = 0; i < COUNT_OF(valid); i++)
        check_every_split(valid[i], true);
    for (size_t i = 0; i < COUNT_OF(invalid); i++)
        check_every_split(invalid[i], false);
}

TEST(damaged_texts_read_as_jansson_reads_them)
{
    static const char alphabet[] = "{}[]\",:\\ue.-+019 tn\n\xc3\xa9\xf0\x1f";
    unsigned seed = 1;

    for (int round = 0; round < 20000; round++) {
        char *text = xstrdup(valid[(size_t)rand_r(&seed) % COUNT_OF(valid)]);
        size_t length = strlen(text);
        for (int edits = 1 + rand_r(&seed) % 2; edits > 0; edits--)
            text[(size_t)rand_r(&seed) % length] =
                alphabet[(size_t)rand_r(&seed) % (sizeof(alphabet) - 1)];
        json_require_same_as_jansson(slice_of(text));
        json_require_same_when_split(slice_of(text), 3, 1 + (size_t)round % 9);
        free(text);
    }
}

/* Pieces of a few bytes never take the vector path, so the splits compare the two. */
TEST(long_strings_read_the_same_in_blocks_as_by_the_byte)
{
    static const char *const parts[] = {"\\n", "\\t", "\\\"",      "\\\\", "\\u00e9", "\xc3\xa9",
                                        "n",   "t",   "some text", "\\",   "\"",      "\n"};
    unsigned seed = 1;

    for (int round = 0; round < 20000; round++) {
        size_t kinds = COUNT_OF(parts) - (round % 2 ? 3 : 0);
        struct buffer text = {0};

        buffer_append_byte(&text, '"');
        for (int count = rand_r(&seed) % 60; count > 0; count--)
            buffer_append(&text, slice_of(parts[(size_t)rand_r(&seed) % kinds]));
        buffer_append_byte(&text, '"');
        json_require_same_as_jansson(buffer_slice(&text));
        json_require_same_when_split(buffer_slice(&text), 1, 7);
        buffer_free(&text);
    }
}

TEST(nesting_stops_at_its_bound)
{
    char text[2 * (JSON_NESTING_MAX + 1)];
    struct diag diag;

    memset(text, '[', sizeof(text) / 2);
    memset(text + sizeof(text) / 2, ']', sizeof(text) / 2);
    assert_true(json_check((struct slice){text + 1, sizeof(text) - 2}, 0, NULL));
    assert_false(json_check((struct slice){text, sizeof(text)}, 0, &diag));
    assert_string_equal(diag.text, "bad JSON at byte 128: it is nested more than 128 deep");
}

TEST(repeated_keys_are_found_in_small_and_large_objects)
{
    static const struct {
        const char *members;
        bool distinct, distinct_without_case;
    } cases[] = {
        {"\"a\":1,\"b\":{\"a\":1,\"A\":2}", true, true},
        {"\"a\":1,\"b\":{\"c\":1,\"c\":2}", false, false},
        {"\"a\":1,\"\\u0061\":2", false, false},
        {"\"name\":1,\"Name\":2", true, false},
        {"\"params\":1,\"param\\u017f\":2", true, false},
        {"\"k\":1,\"\xe2\x84\xaa\":2", true, false},
    };

    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        struct buffer text = {0};
        buffer_append_byte(&text, '{');
        for (int key = 0; i % 2 && key < 5000; key++)
            buffer_printf(&text, "\"%d\":0,", key);
        buffer_printf(&text, "%s}", cases[i / 2].members);
        assert_int_equal(json_check(buffer_slice(&text), 0, NULL), cases[i / 2].distinct);
        assert_int_equal(json_check(buffer_slice(&text), 1, NULL),
                         cases[i / 2].distinct_without_case);
        buffer_free(&text);
    }
}

TEST(picking_reports_a_key_in_another_case)
{
    static const char *const keys[] = {"id", "params", "absent"};
    struct slice values[COUNT_OF(keys)];

    assert_null(json_text_pick(SLICE("{\"params\":{\"ID\":[]}, \"\\u0069d\":7}"), keys, 3, values));
    assert_true(slice_equals(values[0], SLICE("7")));
    assert_true(slice_equals(values[1], SLICE("{\"ID\":[]}")));
    assert_int_equal(json_text_type(values[2]), JSON_TOKEN_NONE);
    assert_string_equal(json_text_pick(SLICE("{\"Id\":1}"), keys, 3, values), "id");
    assert_string_equal(json_text_pick(SLICE("{\"id\":1,\"id\":1}"), keys, 3, values), "id");
    assert_string_equal(json_text_pick(SLICE("{\"param\xc5\xbf\":1}"), keys, 3, values), "params");
}

TEST(a_reader_skips_a_whole_value)
{
    struct json_reader reader;
    struct json_token token;

    json_reader_start(&reader, SLICE("[{\"a\":[\"]\"]} ,2]"), 0);
    assert_true(json_reader_next(&reader, &token) && json_reader_next(&reader, &token));
    assert_true(slice_equals(json_reader_skip(&reader, &token), SLICE("{\"a\":[\"]\"]}")));
    assert_true(json_reader_next(&reader, &token));
    assert_true(slice_equals(json_reader_skip(&reader, &token), SLICE("2")));
    assert_true(json_reader_finish(&reader, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_split_gives_the_same_tokens_and_verdict),
        cmocka_unit_test(damaged_texts_read_as_jansson_reads_them),
        cmocka_unit_test(long_strings_read_the_same_in_blocks_as_by_the_byte),
        cmocka_unit_test(nesting_stops_at_its_bound),
        cmocka_unit_test(repeated_keys_are_found_in_small_and_large_objects),
        cmocka_unit_test(picking_reports_a_key_in_another_case),
        cmocka_unit_test(a_reader_skips_a_whole_value),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "ctl/run/run_file.h"

#include "tests/unit/bytes.h"

/* `members` follow the version, from line 2 on, with ' for ". Gives the flags, or the fault. */
static const char *read_members(const char *members)
{
    static struct buffer result;
    char *text = xasprintf("{'version': 1,\n%s}", members);
    struct run_file file;
    struct diag diag;

    for (char *at = text; (at = strchr(at, '\''));)
        *at = '"';
    buffer_clear(&result);
    if (!run_file_parse(&file, "f", slice_of(text), &diag))
        buffer_append(&result, slice_of(diag.text));
    else
        for (const struct argument *at = file.arguments; at < file.arguments + file.count; at++)
            buffer_printf(&result, "--%s=%s ", at->flag->name, at->value);
    run_file_free(&file);
    free(text);
    return buffer_text(&result);
}

TEST(keys_become_flags)
{
    static const char *const cases[][2] = {
        {"'max_requests': 5, 'quiet': true, 'allow_mounts': false", "--max-requests=5 --quiet= "},
        {"'env': ['A', 'B=1'], 'hide': 'x', 'secret': []", "--env=A --env=B=1 --hide=x "},
        {"'method': ['GET'], 'allow_host': ['a', 'b']",
         "--allow-host=a --method=GET --allow-host=b --method=GET "},
        {"'allow_host': ['a', {'private': true, 'value': 'b'}], 'preset': ['npm']",
         "--allow-host=a --allow-host=b --private= --preset=npm "},
        {"'$schema': 'x', 'default': 'ask', 'rules': [], 'limits': {'upload': '1MB'}", ""},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(read_members(cases[i][0]), cases[i][1]);
}

TEST(a_fault_has_its_line_and_key)
{
    static const char *const cases[][2] = {
        {"'max-upload': '1MB'", "f: line 2, column 1: \"max-upload\": unknown key; did you mean "
                                "\"max_upload\"?"},
        {"\n'state': '/'", "line 3, column 1: \"state\": unknown key"},
        {"'\\u001b[2J': 1", "\"\\x1b[2J\": unknown key"},
        {"'quiet': 'no'", "\"quiet\": it must be true or false"},
        {"'name': ['a']", "\"name\": it must be one string"},
        {"'hide': [null]", "\"hide\": it must be a list of strings"},
        {"'hide': ['']", "\"hide\": it must be a list of strings"},
        {"'hide': ['a\\u0000b']", "f: line 2"},
        {"'quiet': true, 'quiet': false", "f: line 2"},
        {"'allow_host': 'a', 'ask_host': 'b', 'method': 'GET'", "\"method\": it is unclear"},
        {"'private': true", "\"private\": it is unclear"},
        {"'allow_host': [{'value': 'a', 'methods': ['GET']}]", "unknown key \"methods\""},
        {"'allow_host': [{'method': 'GET'}]", "needs a \"value\""},
        {"'default': 'deny', 'policy': 'allow'", "keep one"},
        {"'rules': [{'action': 'allow',\n'hots': 'a'}]", "line 3, column 1: \"rules\": rule 1"},
        {"'rules': {}", "line 2, column 1: \"rules\""},
        {"'limits': {'upload': 'much'}", "line 2, column 1: \"limits\""},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        require(strstr(read_members(cases[i][0]), cases[i][1]), "%s gives %s", cases[i][0],
                read_members(cases[i][0]));
}

TEST(too_many_values_are_refused)
{
    struct buffer members = {0};

    buffer_printf(&members, "'env': ['A'");
    for (int i = 1; i < RUN_FILE_VALUES_MAX; i++)
        buffer_printf(&members, ",'A'");
    buffer_printf(&members, "]");
    assert_contains(read_members(buffer_text(&members)), "--env=A");
    buffer_printf(&members, ",'quiet': true");
    assert_contains(read_members(buffer_text(&members)), "at most 4096 values");
    buffer_free(&members);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keys_become_flags),
        cmocka_unit_test(a_fault_has_its_line_and_key),
        cmocka_unit_test(too_many_values_are_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

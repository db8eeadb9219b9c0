#include "tests/unit/bytes.h"

#include "rules/limit.h"

static struct limit_set *compile(const char *text, struct diag *diag)
{
    json_t *json = must(json_loads(text, JSON_DECODE_ANY, NULL));
    struct limit_set *set = limit_set_compile(json, diag);

    json_decref(json);
    return set;
}

static void assert_stored_as(const struct limit_set *set, const char *expected)
{
    json_t *json = limit_set_to_json(set, true);
    char *text = json_dumps(json, JSON_COMPACT);

    assert_string_equal(text, expected);
    free(text);
    json_decref(json);
}

TEST(reads_every_kind_as_people_write_it)
{
    struct limit_set *set = compile(
        "{\"rate\": \" 1 mb / S\", \"bytes\": 4096, \"upload\": \"10M\", \"requests\": \"7\","
        " \"download\": \"1.5GiB\", \"duration\": \"1h30m\", \"connections\": \"None\","
        " \"scoped\": [{\"host\": \"A.Test.\", \"per\": \"Day\", \"requests\": 0},"
        " {\"host\": \"a.test\", \"per\": \"day\", \"upload\": 1001}, {\"bytes\": \"none\"}]}",
        NULL);

    assert_non_null(set);
    assert_stored_as(set,
                     "{\"bytes\":\"4KiB\",\"upload\":\"10MB\",\"download\":\"1536MiB\","
                     "\"requests\":7,\"duration\":\"90m\",\"rate\":\"1MB/s\",\"scoped\":[{\"host\":"
                     "\"a.test\",\"per\":\"day\",\"upload\":\"1001B\",\"requests\":0}]}");
    limit_set_free(set);
}

TEST(names_the_key_at_fault)
{
    const char *cases[][2] = {
        {"[]", "limits: expected an object"},
        {"{\"uplaod\": 1}", "limits.uplaod: unknown key"},
        {"{\"upload\": -1}", "limits.upload: expected a whole number"},
        {"{\"upload\": null}", "limits.upload: expected"},
        {"{\"upload\": 1.5}", "limits.upload: expected"},
        {"{\"upload\": \"ten\"}", "limits.upload: "},
        {"{\"requests\": \"9223372036854775807\"}", "too large"},
        {"{\"requests\": \"1k\"}", "whole number"},
        {"{\"duration\": 10}", "limits.duration: "},
        {"{\"rate\": \"1MB/h\"}", "a size a second"},
        {"{\"rate\": 0}", "would stall"},
        {"{\"scoped\": {}}", "limits.scoped: expected a list"},
        {"{\"scoped\": [{\"per\": \"week\"}]}", "limits.scoped[0].per: "},
        {"{\"scoped\": [{}, {\"host\": 1}]}", "limits.scoped[1].host: "},
        {"{\"scoped\": [{\"host\": \"a b\"}]}", "limits.scoped[0].host: "},
        {"{\"scoped\": [{\"scoped\": []}]}", "unknown key"},
        {"{\"bytes\": 1, \"scoped\": [{\"bytes\": 2}]}", "set twice"},
    };
    struct diag diag;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_null(compile(cases[i][0], &diag));
        assert_contains(diag.text, cases[i][1]);
    }
}

TEST(refuses_too_many_scopes)
{
    struct buffer text = {0};
    struct diag diag;

    buffer_printf(&text, "{\"bytes\": 1, \"scoped\": [{}");
    for (int i = 0; i < LIMIT_SCOPES_MAX; i++)
        buffer_printf(&text, ", {\"host\": \"h%d.test\", \"bytes\": 1}", i);
    buffer_printf(&text, "]}");
    assert_null(compile(buffer_text(&text), &diag));
    assert_contains(diag.text, "limits.scoped[64]: a sandbox can have limits for at most 64");
    buffer_free(&text);
}

TEST(reads_back_what_it_writes)
{
    const uint64_t caps[] = {1, 999, 1000, 1024, 60000, 1500000, 1 << 30, LIMIT_NONE};
    char text[LIMIT_TEXT_SIZE];
    uint64_t cap;

    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++) {
        for (size_t i = 0; i < COUNT_OF(caps); i++) {
            assert_true(limit_parse(kind, slice_of(limit_format(kind, caps[i], text)), &cap, NULL));
            assert_int_equal(cap, caps[i]);
        }
    }
}

TEST(a_scope_goes_with_its_last_cap)
{
    struct limit_set *set =
        compile("{\"host\": \"a.test\", \"bytes\": 1, \"scoped\": [{\"upload\": 2}]}", NULL);

    limit_set_put(set, set->scopes[0].host, WINDOW_NONE, LIMIT_BYTES, LIMIT_NONE);
    limit_set_put(set, NULL, WINDOW_DAY, LIMIT_BYTES, LIMIT_NONE);
    assert_stored_as(set, "{\"upload\":\"2B\"}");
    limit_set_free(set);
}

TEST(keys_stay_as_usage_files_have_them)
{
    struct pattern *host = pattern_parse(SLICE("a"), PATTERN_ALL_PORTS, NULL);

    assert_int_equal(limit_scope_key(NULL, WINDOW_NONE), 0);
    assert_int_equal(limit_scope_key(NULL, WINDOW_DAY), 2);
    assert_int_equal(limit_scope_key(host, WINDOW_HOUR), UINT64_C(0xaf63dc4c8601ec8c) << 3 | 5);
    pattern_free(host);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_every_kind_as_people_write_it),
        cmocka_unit_test(names_the_key_at_fault),
        cmocka_unit_test(refuses_too_many_scopes),
        cmocka_unit_test(reads_back_what_it_writes),
        cmocka_unit_test(a_scope_goes_with_its_last_cap),
        cmocka_unit_test(keys_stay_as_usage_files_have_them),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "tests/unit/bytes.h"

#include "common/store/json_file.h"
#include "common/store/sandbox.h"
#include "proxy/sandbox/snapshot.h"

#define TOKEN_A "aaaaaaaaaaaaaaaa"
#define TOKEN_B "bbbbbbbbbbbbbbbb"

/* Takes JSON with single quotes. */
static bool parse(const char *quoted, struct sandbox_spec *spec, struct diag *diag)
{
    char text[512];
    size_t length = 0;

    for (; quoted[length]; length++)
        text[length] = (char)(quoted[length] == '\'' ? '"' : quoted[length]);

    json_t *json = json_file_parse((struct slice){text, length}, diag);
    bool parsed = json && sandbox_from_json("box", json, spec, diag);

    json_decref(json);
    return parsed;
}

TEST(a_name_is_never_a_path)
{
    static const char *const bad[] = {
        "",     ".",
        "..",   "../x",
        "a/b",  ".hide",
        "-s",   "a b",
        "a\nb", "caf\xc3\xa9",
        "a:b",  "0123456789012345678901234567890123456789012345678901234567890123"};

    assert_true(sandbox_name_check("Build_7.x-y", NULL));
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(sandbox_name_check(bad[i], NULL));
}

TEST(a_spec_survives_its_own_json)
{
    struct sandbox_spec spec, again;

    assert_true(parse("\xef\xbb\xbf{'version':1,'listen':'127.0.0.1:9','dns':['[::1]:53'],\r\n"
                      "'transparent':['0.0.0.0:8'],'sources':['10.0.0.0/8'],'token':'" TOKEN_A "',"
                      "'extends':'base','packet_group':7,'paused':true,'temporary':true}",
                      &spec, NULL));

    json_t *json = sandbox_to_json(&spec);

    assert_true(sandbox_from_json("box", json, &again, NULL));
    assert_int_equal(again.ports[PORT_PROXY].at[0].port, 9);
    assert_int_equal(again.ports[PORT_TRANSPARENT].at[0].port, 8);
    assert_int_equal(again.ports[PORT_DNS].at[0].address.family, AF_INET6);
    assert_int_equal(again.sources[0].prefix, 8);
    assert_int_equal(again.packet_group, 7);
    assert_string_equal(again.token, TOKEN_A);
    assert_string_equal(again.extends, "base");
    assert_true(again.paused && again.temporary);
    json_decref(json);
}

TEST(a_bad_spec_names_its_fault)
{
    static const char *const cases[][2] = {
        {"{'version':2,'later':1}", "newer"},
        {"{'version':'1'}", "\"version\""},
        {"{'tokn':'x'}", "'tokn' is an unknown key"},
        {"{'token':''}", "\"token\""},
        {"{'token':null}", "\"token\""},
        {"{'paused':'yes'}", "true or false"},
        {"{'paused':true,'paused':false}", "duplicate"},
        {"{'listen':'127.0.0.1:0'}", "cannot be 0"},
        {"{'listen':[3128]}", "\"listen\""},
        {"{'sources':['10.0.0.1/8']}", "\"sources\""},
        {"{'extends':'../x'}", "\"extends\""},
        {"{'packet_group':65536}", "\"packet_group\""},
        {"{\n'listen'}", "line 2"},
        {"[]", "object"},
    };
    struct sandbox_spec spec;
    struct diag diag;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_false(parse(cases[i][0], &spec, &diag));
        assert_contains(diag.text, cases[i][1]);
    }
}

TEST(a_port_is_shared_only_if_clients_can_be_told_apart)
{
#define PORT "{'listen':'127.0.0.1:9'"
    static const struct {
        const char *a, *b;
        bool fits;
    } cases[] = {
        {PORT "}", "{'listen':'127.0.0.2:9'}", true},
        {PORT "}", PORT ",'token':'" TOKEN_A "'}", false},
        {PORT ",'token':'" TOKEN_A "'}", PORT ",'token':'" TOKEN_B "'}", true},
        {PORT ",'token':'" TOKEN_A "'}", PORT ",'token':'" TOKEN_A "'}", false},
        {PORT ",'token':'" TOKEN_A "'}", PORT ",'sources':'10.0.0.0/8'}", true},
        {PORT ",'sources':'10.0.0.1'}", PORT ",'sources':'10.0.0.2'}", true},
        {PORT ",'sources':'10.0.0.1'}", PORT ",'sources':'10.0.0.0/8'}", false},
        {PORT ",'sources':'10.0.0.1','token':'" TOKEN_A "'}", PORT ",'sources':'10.0.0.1'}", false},
        {PORT ",'sources':'10.0.0.1'}", "{'listen':'0.0.0.0:9','sources':'10.0.0.2'}", false},
        {PORT ",'sources':'10.0.0.1'}", "{'dns':'127.0.0.1:9','sources':'10.0.0.2'}", false},
        {"{'dns':'[::]:9','token':'" TOKEN_A "'}", "{'dns':'[::]:9','token':'" TOKEN_B "'}", false},
    };
#undef PORT
    struct sandbox_spec a, b;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_true(parse(cases[i].a, &a, NULL) && parse(cases[i].b, &b, NULL));
        if (sandbox_check_sharing(&a, &b, NULL) != cases[i].fits ||
            sandbox_check_sharing(&b, &a, NULL) != cases[i].fits)
            fail_msg("%s beside %s", cases[i].a, cases[i].b);
    }
}

static const char *identify(const struct listener *listener, const char *source, const char *user,
                            const char *token)
{
    struct credentials credentials = {slice_of(user), slice_of(token)};
    struct address client;
    enum reason reason;

    assert_true(address_parse(slice_of(source), &client));

    const struct sandbox *found =
        listener_identify(listener, &client, user ? &credentials : NULL, &reason);

    return found ? found->name : reason_name(reason);
}

TEST(every_identifier_must_hold)
{
    const struct cidr ten = {{AF_INET, {10}}, 8}, eleven = {{AF_INET, {11}}, 8};
    const struct sandbox ranged = {.name = "ranged", .sources = &ten, .source_count = 1};
    const struct sandbox both = {
        .name = "both", .token = SLICE(TOKEN_B), .sources = &eleven, .source_count = 1};
    const struct sandbox keyed = {.name = "keyed", .token = SLICE(TOKEN_A)};
    const struct sandbox *sharers[] = {&ranged, &both, &keyed};
    struct listener port = {.kind = LISTENER_PROXY, .sandboxes = sharers, .sandbox_count = 3};

    assert_string_equal(identify(&port, "10.0.0.1", NULL, NULL), "ranged");
    assert_string_equal(identify(&port, "10.0.0.1", "keyed", TOKEN_A), "keyed");
    assert_string_equal(identify(&port, "10.0.0.1", "keyed", "wrong"), "token_required");
    assert_string_equal(identify(&port, "10.0.0.1", "keyed", ""), "token_required");
    assert_string_equal(identify(&port, "10.0.0.1", "both", TOKEN_B), "token_required");
    assert_string_equal(identify(&port, "11.0.0.1", "both", TOKEN_B), "both");
    assert_string_equal(identify(&port, "11.0.0.1", "both", TOKEN_A), "token_required");
    assert_string_equal(identify(&port, "11.0.0.1", "keyed", TOKEN_A "a"), "token_required");
    assert_string_equal(identify(&port, "11.0.0.1", NULL, NULL), "token_required");

    port.sandbox_count = 2;
    assert_string_equal(identify(&port, "12.0.0.1", "both", TOKEN_B), "unknown_client");
    port.kind = LISTENER_TRANSPARENT;
    assert_string_equal(identify(&port, "11.0.0.1", NULL, NULL), "both");
    assert_string_equal(identify(&port, "::1", NULL, NULL), "unknown_client");

    port = (struct listener){.kind = LISTENER_PROXY, .sandboxes = sharers, .sandbox_count = 1};
    assert_string_equal(identify(&port, "10.0.0.1", "anyone", "anything"), "ranged");
    port.sandbox_count = 0;
    assert_string_equal(identify(&port, "10.0.0.1", NULL, NULL), "unknown_client");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_name_is_never_a_path),
        cmocka_unit_test(a_spec_survives_its_own_json),
        cmocka_unit_test(a_bad_spec_names_its_fault),
        cmocka_unit_test(a_port_is_shared_only_if_clients_can_be_told_apart),
        cmocka_unit_test(every_identifier_must_hold),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "tests/unit/bytes.h"

#include "proxy/wire/socks5.h"

/* Every proper prefix asks for more, and what follows the message is not consumed. */
#define assert_parses(parser, literal, result)                                                     \
    do {                                                                                           \
        size_t used_ = 0;                                                                          \
        for (size_t n_ = 0; n_ < SLICE(literal).length; n_++)                                      \
            assert_int_equal(parser(fenced(slice_take(SLICE(literal), n_)), result, &used_),       \
                             PARSE_MORE);                                                          \
        assert_int_equal(parser(SLICE(literal "next"), result, &used_), PARSE_DONE);               \
        assert_int_equal(used_, SLICE(literal).length);                                            \
    } while (0)

TEST(reads_greetings)
{
    struct socks5_greeting greeting;
    size_t used;

    assert_parses(socks5_parse_greeting, "\5\1\0", &greeting);
    assert_true(greeting.offers_open && !greeting.offers_password);
    assert_parses(socks5_parse_greeting, "\5\2\1\2", &greeting);
    assert_true(!greeting.offers_open && greeting.offers_password);

    assert_int_equal(socks5_parse_greeting(SLICE("\4"), &greeting, &used), PARSE_ERROR);
    assert_contains(greeting.error, "version 5");
    assert_int_equal(socks5_parse_greeting(SLICE("\5\0"), &greeting, &used), PARSE_ERROR);
    assert_contains(greeting.error, "no method");
}

TEST(reads_logins)
{
    struct socks5_login login;
    size_t used;

    assert_parses(socks5_parse_login, "\1\3box\5token", &login);
    assert_slice(login.user, SLICE("box"));
    assert_slice(login.password, SLICE("token"));
    assert_parses(socks5_parse_login, "\1\0\0", &login);
    assert_int_equal(login.user.length + login.password.length, 0);
    assert_int_equal(socks5_parse_login(SLICE("\5"), &login, &used), PARSE_ERROR);
    assert_contains(login.error, "version");
}

TEST(reads_each_kind_of_destination)
{
    struct socks5_request request;

    assert_parses(socks5_parse_request, "\5\1\0\3\7A.Test.\1\xbb", &request);
    assert_string_equal(request.host.text, "a.test");
    assert_int_equal(request.port, 443);
    assert_parses(socks5_parse_request, "\5\1\0\1\xc0\0\2\7\xff\xff", &request);
    assert_address(&request.host.address, "192.0.2.7");
    assert_int_equal(request.port, 65535);
    assert_parses(socks5_parse_request, "\5\1\0\4\x20\1\x0d\xb8\0\0\0\0\0\0\0\0\0\0\0\7\0P",
                  &request);
    assert_string_equal(request.host.text, "2001:db8::7");
    assert_parses(socks5_parse_request, "\5\1\0\3\3::1\0P", &request);
    assert_address(&request.host.address, "::1");
}

TEST(refuses_bad_requests_with_the_right_reply)
{
    const struct {
        struct slice bytes;
        enum socks5_status status;
        const char *error;
    } cases[] = {
        {SLICE("\4"), SOCKS5_FAILED, "version"},
        {SLICE("\5\2\0\1\xc0\0\2\7\0P"), SOCKS5_BAD_COMMAND, "CONNECT"},
        {SLICE("\5\3\0\1\0\0\0\0\0\0"), SOCKS5_BAD_COMMAND, "CONNECT"},
        {SLICE("\5\1\0\2"), SOCKS5_BAD_ADDRESS_TYPE, "address type"},
        {SLICE("\5\1\0\3\1a\0\0"), SOCKS5_FAILED, "port 0"},
        {SLICE("\5\1\0\3\0\0P"), SOCKS5_FAILED, "not a valid host"},
        {SLICE("\5\1\0\3\3a\0b\0P"), SOCKS5_FAILED, "not a valid host"},
        {SLICE("\5\1\0\3\005127.1\0P"), SOCKS5_FAILED, "not a valid host"},
    };
    struct socks5_request request;
    size_t used;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct slice bytes = cases[i].bytes;

        for (size_t n = 0; n < bytes.length; n++)
            assert_int_equal(socks5_parse_request(fenced(slice_take(bytes, n)), &request, &used),
                             PARSE_MORE);
        assert_int_equal(socks5_parse_request(fenced(bytes), &request, &used), PARSE_ERROR);
        assert_int_equal(request.status, cases[i].status);
        assert_contains(request.error, cases[i].error);
    }
}

TEST(writes_replies)
{
    struct buffer out = {0};

    socks5_write_method(&out, SOCKS5_NO_METHOD);
    assert_drained(&out, SLICE("\5\xff"));
    socks5_write_login_result(&out, true);
    socks5_write_login_result(&out, false);
    assert_drained(&out, SLICE("\1\0\1\1"));
    socks5_write_reply(&out, SOCKS5_NOT_ALLOWED);
    assert_drained(&out, SLICE("\5\2\0\1\0\0\0\0\0\0"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_greetings),
        cmocka_unit_test(reads_logins),
        cmocka_unit_test(reads_each_kind_of_destination),
        cmocka_unit_test(refuses_bad_requests_with_the_right_reply),
        cmocka_unit_test(writes_replies),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

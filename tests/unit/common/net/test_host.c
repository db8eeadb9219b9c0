#include "tests/unit/bytes.h"

#include <stdio.h>

#include "common/net/host.h"

TEST(each_host_has_one_spelling)
{
    const struct {
        const char *typed, *canonical;
        bool is_address;
    } cases[] = {
        {"API.Example.Test.", "api.example.test", false},
        {"_dmarc.a_b.test", "_dmarc.a_b.test", false},
        {"BÜCHER.test", "xn--bcher-kva.test", false},
        {"bu\xcc\x88"
         "cher.test",
         "xn--bcher-kva.test", false},
        {"faß.test", "xn--fa-hia.test", false},
        {"ａ。test", "a.test", false},
        {"1.2.3.4x", "1.2.3.4x", false},
        {"192.0.2.7", "192.0.2.7", true},
        {"１２７.０.０.１", "127.0.0.1", true},
        {"[2001:DB8:0::7]", "2001:db8::7", true},
        {"::1", "::1", true},
    };
    struct host host;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_true(host_parse(fenced(slice_of(cases[i].typed)), &host, NULL));
        assert_slice(host_slice(&host), slice_of(cases[i].canonical));
        assert_int_equal(host_is_address(&host), cases[i].is_address);
    }
}

TEST(says_why_something_is_no_host)
{
    const struct {
        struct slice typed;
        const char *error;
    } cases[] = {
        {SLICE(""), "is empty"},
        {SLICE("."), "is empty"},
        {SLICE("a..test"), "empty label"},
        {SLICE(".a.test"), "empty label"},
        {SLICE("a.test.."), "empty label"},
        {SLICE("-rf"), "hyphen"},
        {SLICE("a\0.test"), "'a\\x00.test' is not a host name"},
        {SLICE("a.test\r\n"), "only letters"},
        {SLICE("a.test/x"), "only letters"},
        {SLICE("ü\0.test"), "international"},
        {SLICE("\xff.test"), "international"},
        {SLICE("127.1"), "numeric"},
        {SLICE("2130706433"), "numeric"},
        {SLICE("0X7F000001"), "numeric"},
        {SLICE("0177.0.0.1"), "numeric"},
        {SLICE("a.0x"), "numeric"},
        {SLICE("a.test:80"), "IPv6"},
        {SLICE("[::1"), "IPv6"},
        {SLICE("fe80::1%lo"), "IPv6"},
    };
    struct host host;
    struct diag diag;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_false(host_parse(fenced(cases[i].typed), &host, &diag));
        assert_contains(diag.text, cases[i].error);
        assert_int_equal(host.length, 0);
    }
}

TEST(names_and_labels_have_their_limits)
{
    char text[300];
    struct host host;

    snprintf(text, sizeof(text), "%063d.%063d.%063d.%060dx.", 0, 0, 0, 0);
    assert_true(host_parse(slice_of(text), &host, NULL));
    assert_int_equal(host.length, HOST_MAX);
    snprintf(text, sizeof(text), "%063d.%063d.%063d.%061dx", 0, 0, 0, 0);
    assert_false(host_parse(slice_of(text), &host, NULL));
    snprintf(text, sizeof(text), "%064d.test", 0);
    assert_false(host_parse(slice_of(text), &host, NULL));
}

TEST(reads_authorities)
{
    const char *good[][2] = {{"A.test:443", "a.test:443"}, {"a.test", "a.test"},
                             {"a.test:", "a.test"},        {"[::1]:80", "[::1]:80"},
                             {"[::1]", "[::1]"},           {"192.0.2.7:080", "192.0.2.7:80"}};
    const char *bad[] = {"",    ":80",     "a.test:0",   "a.test:65536", "a.test:80:80", "a.test:x",
                         "::1", "[::1]80", "[a.test]:1", "u@a.test",     "[1.2.3.4]",    "[::1"};
    char text[AUTHORITY_TEXT_SIZE];
    struct host host;
    uint16_t port;

    for (size_t i = 0; i < COUNT_OF(good); i++) {
        assert_true(authority_parse(fenced(slice_of(good[i][0])), &host, &port, NULL));
        assert_string_equal(authority_format(&host, port, text), good[i][1]);
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(authority_parse(fenced(slice_of(bad[i])), &host, &port, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_host_has_one_spelling),
        cmocka_unit_test(says_why_something_is_no_host),
        cmocka_unit_test(names_and_labels_have_their_limits),
        cmocka_unit_test(reads_authorities),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

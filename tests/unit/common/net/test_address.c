#include "tests/unit/bytes.h"

TEST(reads_only_plain_addresses)
{
    const char *bad[] = {"",         "127.1",     "0x7f.0.0.1", "010.0.0.1",
                         "1.2.3.4.", "256.0.0.1", "[::1]",      "fe80::1%eth0",
                         " 1.2.3.4", "1::2::3",   "2130706433"};
    struct address address = address_of("2001:DB8:0:0:0:0:0:7");

    assert_address(&address, "2001:db8::7");
    address = address_of("0.10.100.255");
    assert_address(&address, "0.10.100.255");
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        assert_false(address_parse(slice_of(bad[i]), &address));
        assert_address(&address, "");
    }
    assert_false(address_parse(SLICE("1.2.3.4\0x"), &address));
}

TEST(knows_loopback_and_unspecified)
{
    const struct {
        const char *text;
        bool loopback, unspecified;
    } cases[] = {{"127.9.9.9", true, false}, {"::1", true, false},     {"0.0.0.0", false, true},
                 {"::", false, true},        {"7f00::", false, false}, {"0.0.0.1", false, false}};

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct address address = address_of(cases[i].text);

        assert_int_equal(address_is_loopback(&address), cases[i].loopback);
        assert_int_equal(address_is_unspecified(&address), cases[i].unspecified);
    }
}

TEST(unwraps_every_embedding_of_ipv4)
{
    const char *cases[][2] = {
        {"::ffff:127.0.0.1", "127.0.0.1"},
        {"::ffff:0:127.0.0.1", "127.0.0.1"},
        {"::127.0.0.1", "127.0.0.1"},
        {"64:ff9b::7f00:1", "127.0.0.1"},
        {"64:ff9b:1::7f00:1", "127.0.0.1"},
        {"2002:7f00:1::9", "127.0.0.1"},
        {"::1", "::1"},
        {"::", "::"},
        {"2001:db8::7f00:1", "2001:db8::7f00:1"},
        {"32.2.0.1", "32.2.0.1"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct address wrapped = address_of(cases[i][0]), inner = address_unwrap(&wrapped);

        assert_address(&inner, cases[i][1]);
    }
}

TEST(ranges_end_where_their_prefix_says)
{
    const struct {
        const char *range, *address;
        bool inside;
    } cases[] = {
        {"198.18.0.0/15", "198.19.255.255", true},
        {"198.18.0.0/15", "198.20.0.0", false},
        {"198.18.0.0/15", "198.17.255.255", false},
        {"0.0.0.0/0", "255.255.255.255", true},
        {"0.0.0.0/0", "::", false},
        {"192.0.2.7", "192.0.2.7", true},
        {"192.0.2.7", "192.0.2.6", false},
        {"fc00::/7", "fdff::1", true},
        {"fc00::/7", "fe00::", false},
        {"::1/128", "::1", true},
    };
    struct cidr cidr;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct address address = address_of(cases[i].address);

        assert_true(cidr_parse(slice_of(cases[i].range), &cidr, NULL));
        assert_int_equal(cidr_contains(&cidr, &address), cases[i].inside);
    }
}

TEST(a_bad_range_says_what_is_wrong)
{
    const char *cases[][2] = {
        {"192.0.2.7/24", "is written 192.0.2.0/24"},
        {"192.0.2.0/33", "0 to 32"},
        {"192.0.2.0/", "0 to 32"},
        {"192.0.2.0/-1", "0 to 32"},
        {"::/129", "0 to 128"},
        {"a\033/8", "'a\\x1b/8' is not an address"},
    };
    struct cidr cidr;
    struct diag diag;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_false(cidr_parse(slice_of(cases[i][0]), &cidr, &diag));
        assert_contains(diag.text, cases[i][1]);
    }
}

/* The endpoint after a trip through a sockaddr, or "bad". */
static const char *reread(const char *text, uint16_t default_port)
{
    static char shown[ENDPOINT_TEXT_SIZE];
    struct sockaddr_storage storage;
    struct endpoint endpoint;

    if (!endpoint_parse(slice_of(text), default_port, &endpoint, NULL))
        return "bad";
    endpoint_to_sockaddr(&endpoint, &storage);
    endpoint = endpoint_from_sockaddr((struct sockaddr *)&storage);
    return endpoint_format(&endpoint, shown);
}

TEST(reads_endpoints)
{
    const char *bad[] = {"",     ":80",     "1.2.3.4:", "1.2.3.4:65536", "1.2.3.4:+1",
                         "[::1", "[::1]80", "[::1]:",   "a.test:80",     "1.2.3.4:1:2"};

    assert_string_equal(reread("192.0.2.7:65535", 0), "192.0.2.7:65535");
    assert_string_equal(reread("[2001:db8::7]:0", 53), "[2001:db8::7]:0");
    assert_string_equal(reread("[::ffff:192.0.2.7]:80", 0), "192.0.2.7:80");
    assert_string_equal(reread("192.0.2.7", 53), "192.0.2.7:53");
    assert_string_equal(reread("::1", 53), "[::1]:53");
    assert_string_equal(reread("[::1]", 53), "[::1]:53");
    assert_string_equal(reread("192.0.2.7", 0), "bad");
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_string_equal(reread(bad[i], 53), "bad");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_only_plain_addresses),
        cmocka_unit_test(knows_loopback_and_unspecified),
        cmocka_unit_test(unwraps_every_embedding_of_ipv4),
        cmocka_unit_test(ranges_end_where_their_prefix_says),
        cmocka_unit_test(a_bad_range_says_what_is_wrong),
        cmocka_unit_test(reads_endpoints),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

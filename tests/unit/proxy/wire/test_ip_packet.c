#include "tests/unit/bytes.h"

#include "proxy/wire/ip_packet.h"

#define IPV4(first, fragment, protocol)                                                            \
    first "\0\0\0\0\0" fragment "\x40" protocol "\0\0\x0a\0\0\1\xc0\0\2\7"
#define IPV6(next)                                                                                 \
    "\x60\0\0\0\0\0" next                                                                          \
    "\x40\xfd\0\0\0\0\0\0\0\0\0\0\0\0\0\0\1\x20\1\x0d\xb8\0\0\0\0\0\0\0\0\0\0\0\7"
#define PORTS "\x80\0\1\xbb"

TEST(reads_protocol_and_endpoints)
{
    const struct {
        struct slice bytes;
        const char *protocol, *source, *destination;
    } cases[] = {
        {SLICE(IPV4("\x45", "\x40\0", "\x11") PORTS), "udp", "10.0.0.1:32768", "192.0.2.7:443"},
        {SLICE(IPV4("\x46", "\0\0", "\6") "opts" PORTS), "tcp", "10.0.0.1:32768", "192.0.2.7:443"},
        {SLICE(IPV4("\x45", "\0\1", "\x11") PORTS), "udp", "10.0.0.1:0", "192.0.2.7:0"},
        {SLICE(IPV4("\x45", "\0\0", "\x11")), "udp", "10.0.0.1:0", "192.0.2.7:0"},
        {SLICE(IPV4("\x45", "\0\0", "\1") PORTS), "icmp", "10.0.0.1:0", "192.0.2.7:0"},
        {SLICE(IPV4("\x45", "\0\0", "\xfd") PORTS), "ip-253", "10.0.0.1:0", "192.0.2.7:0"},
        {SLICE(IPV6("\x11") PORTS), "udp", "[fd00::1]:32768", "[2001:db8::7]:443"},
        {SLICE(IPV6("\x3a") PORTS), "icmp", "[fd00::1]:0", "[2001:db8::7]:0"},
        {SLICE(IPV6("\0") "\x2c\1fourteen bytes"
                          "\x11\0\0\1idid" PORTS),
         "udp", "[fd00::1]:32768", "[2001:db8::7]:443"},
        {SLICE(IPV6("\x2c") "\x11\0\0\x08idid" PORTS), "udp", "[fd00::1]:0", "[2001:db8::7]:0"},
    };
    char name[PACKET_PROTOCOL_TEXT_SIZE], text[ENDPOINT_TEXT_SIZE];
    struct packet packet;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_true(packet_parse(fenced(cases[i].bytes), &packet));
        assert_string_equal(packet_protocol_name(packet.protocol, name), cases[i].protocol);
        assert_string_equal(endpoint_format(&packet.source, text), cases[i].source);
        assert_string_equal(endpoint_format(&packet.destination, text), cases[i].destination);
    }
}

TEST(needs_a_whole_ip_header)
{
    struct slice v4 = SLICE(IPV4("\x45", "\0\0", "\x11")), v6 = SLICE(IPV6("\x11"));
    struct packet packet;

    for (size_t n = 0; n <= v6.length; n++) {
        assert_int_equal(packet_parse(fenced(slice_take(v4, n)), &packet), n >= 20);
        assert_int_equal(packet_parse(fenced(slice_take(v6, n)), &packet), n == 40);
    }
    assert_false(packet_parse(SLICE(IPV4("\x44", "\0\0", "\x11")), &packet));
    assert_false(packet_parse(SLICE(IPV4("\x55", "\0\0", "\x11")), &packet));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_protocol_and_endpoints),
        cmocka_unit_test(needs_a_whole_ip_header),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The headers of a rejected packet: however short the kernel cuts it, the addresses are the same.
 */
#include "tests/fuzz/fuzz.h"

#include "proxy/wire/ip_packet.h"

static void fuzz(struct slice input)
{
    char name[PACKET_PROTOCOL_TEXT_SIZE];
    struct packet whole, part;
    bool parsed = packet_parse(input, &whole);

    if (packet_parse(slice_take(input, pick(input, input.length + 1)), &part)) {
        REQUIRE(parsed && address_equals(&part.source.address, &whole.source.address));
        REQUIRE(address_equals(&part.destination.address, &whole.destination.address));
        REQUIRE(!part.destination.port || part.destination.port == whole.destination.port);
    }
    REQUIRE(is_printable(slice_of(packet_protocol_name(whole.protocol, name))));
}

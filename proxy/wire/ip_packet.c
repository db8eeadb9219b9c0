#include "proxy/wire/ip_packet.h"

#include <stdio.h>

#include "proxy/wire/cursor.h"

enum { IPV4_HEADER_MIN = 20, IPV4_FRAGMENT_OFFSET = 0x1fff, IPV6_FRAGMENT_OFFSET = 0xfff8 };

static void read_addresses(struct cursor *cursor, uint8_t family, struct packet *packet)
{
    size_t size = family == AF_INET ? 4 : 16;

    packet->source.address.family = packet->destination.address.family = family;
    cursor_copy(cursor, packet->source.address.bytes, size);
    cursor_copy(cursor, packet->destination.address.bytes, size);
}

static void read_ports(struct cursor *cursor, struct packet *packet)
{
    if (packet->protocol == IPPROTO_TCP || packet->protocol == IPPROTO_UDP ||
        packet->protocol == IPPROTO_UDPLITE || packet->protocol == IPPROTO_SCTP) {
        packet->source.port = cursor_u16(cursor);
        packet->destination.port = cursor_u16(cursor);
    }
}

/* RFC 791 section 3.1, from the second byte. */
static bool read_ipv4(struct cursor *cursor, size_t header_size, struct packet *packet)
{
    cursor_bytes(cursor, 5); /* type of service, length, id */
    bool later_fragment = cursor_u16(cursor) & IPV4_FRAGMENT_OFFSET;
    cursor_u8(cursor); /* time to live */
    packet->protocol = cursor_u8(cursor);
    cursor_u16(cursor); /* checksum */
    read_addresses(cursor, AF_INET, packet);
    if (cursor->overrun || header_size < IPV4_HEADER_MIN)
        return false;

    cursor_bytes(cursor, header_size - IPV4_HEADER_MIN);
    if (!later_fragment)
        read_ports(cursor, packet);
    return true;
}

static bool is_ipv6_extension(uint8_t protocol)
{
    return protocol == IPPROTO_HOPOPTS || protocol == IPPROTO_ROUTING ||
           protocol == IPPROTO_FRAGMENT || protocol == IPPROTO_DSTOPTS;
}

/* RFC 8200 sections 3 and 4, from the second byte. */
static bool read_ipv6(struct cursor *cursor, struct packet *packet)
{
    bool later_fragment = false;

    cursor_bytes(cursor, 5); /* traffic class, flow label, length */
    packet->protocol = cursor_u8(cursor);
    cursor_u8(cursor); /* hop limit */
    read_addresses(cursor, AF_INET6, packet);
    if (cursor->overrun)
        return false;

    while (is_ipv6_extension(packet->protocol) && cursor->rest.length && !later_fragment) {
        bool is_fragment = packet->protocol == IPPROTO_FRAGMENT;

        packet->protocol = cursor_u8(cursor);
        size_t more_words = cursor_u8(cursor);
        later_fragment = cursor_u16(cursor) & IPV6_FRAGMENT_OFFSET && is_fragment;
        cursor_bytes(cursor, 4 + (is_fragment ? 0 : 8 * more_words));
    }
    if (!later_fragment)
        read_ports(cursor, packet);
    return true;
}

bool packet_parse(struct slice bytes, struct packet *packet)
{
    struct cursor cursor = cursor_of(bytes);
    size_t first = cursor_u8(&cursor);

    *packet = (struct packet){0};
    if (first >> 4 == 4)
        return read_ipv4(&cursor, (first & 0xf) * 4, packet);
    return first >> 4 == 6 && read_ipv6(&cursor, packet);
}

const char *packet_protocol_name(uint8_t protocol, char text[PACKET_PROTOCOL_TEXT_SIZE])
{
    switch (protocol) {
    case IPPROTO_TCP:
        return "tcp";
    case IPPROTO_UDP:
        return "udp";
    case IPPROTO_ICMP:
    case IPPROTO_ICMPV6:
        return "icmp";
    default:
        snprintf(text, PACKET_PROTOCOL_TEXT_SIZE, "ip-%u", protocol);
        return text;
    }
}

/* Reads who sent an IP packet, where to, and in which protocol. */
#pragma once

#include "common/net/address.h"

enum { PACKET_PROTOCOL_TEXT_SIZE = 8 };

struct packet {
    uint8_t protocol;
    struct endpoint source, destination; /* with port 0 if the packet shows none */
};

/* `bytes` may be just the start of the packet. False if that holds no whole IP header. */
bool packet_parse(struct slice bytes, struct packet *packet);

/* "udp", "icmp" (for both families), or for a rare protocol "ip-89". */
const char *packet_protocol_name(uint8_t protocol, char text[PACKET_PROTOCOL_TEXT_SIZE]);

/* IP addresses, ranges of them, and addresses with a port. Plain values, compared bytewise. */
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include "common/diag.h"
#include "common/slice.h"

enum { ADDRESS_TEXT_SIZE = 46, CIDR_TEXT_SIZE = 50, ENDPOINT_TEXT_SIZE = 54 };

struct address {
    uint8_t family;    /* AF_INET, AF_INET6, or 0 for no address */
    uint8_t bytes[16]; /* IPv4 uses the first four; the rest are zero */
};

struct cidr {
    struct address base; /* zero beyond the prefix */
    uint8_t prefix;
};

struct endpoint {
    struct address address;
    uint16_t port;
};

/* A plain dotted quad, or IPv6 without brackets or a zone. */
bool address_parse(struct slice text, struct address *address);
const char *address_format(const struct address *address, char text[ADDRESS_TEXT_SIZE]);
bool address_equals(const struct address *a, const struct address *b);
bool address_is_loopback(const struct address *address);
bool address_is_unspecified(const struct address *address);
unsigned address_bits(const struct address *address);

/* The IPv4 address that a mapped, compatible, NAT64 or 6to4 address embeds; else the address. */
struct address address_unwrap(const struct address *address);

/* ADDRESS/PREFIX, or a single address. Bits beyond the prefix are an error that shows the range. */
bool cidr_parse(struct slice text, struct cidr *cidr, struct diag *diag);
/* The range of this length that holds `address`. */
struct cidr cidr_around(const struct address *address, unsigned prefix);
bool cidr_contains(const struct cidr *cidr, const struct address *address);
const char *cidr_format(const struct cidr *cidr, char text[CIDR_TEXT_SIZE]);

/* 1 to 65535. */
bool port_parse(struct slice text, uint16_t *port);

/* 192.0.2.7:80 or [2001:db8::7]:80; port 0 is accepted. The port may be left out if
 * `default_port` is not 0. */
bool endpoint_parse(struct slice text, uint16_t default_port, struct endpoint *endpoint,
                    struct diag *diag);
const char *endpoint_format(const struct endpoint *endpoint, char text[ENDPOINT_TEXT_SIZE]);
bool endpoint_equals(const struct endpoint *a, const struct endpoint *b);
socklen_t endpoint_to_sockaddr(const struct endpoint *endpoint, struct sockaddr_storage *storage);
/* An IPv4-mapped address comes back as IPv4; a family other than IP, as no address. */
struct endpoint endpoint_from_sockaddr(const struct sockaddr *sockaddr);

#include "common/net/address.h"

#include <arpa/inet.h>
#include <stdio.h>

static struct address ipv4_at(const void *bytes)
{
    struct address address = {.family = AF_INET};

    memcpy(address.bytes, bytes, 4);
    return address;
}

bool address_parse(struct slice text, struct address *address)
{
    char copy[ADDRESS_TEXT_SIZE] = {0};

    *address = (struct address){0};
    if (text.length == 0 || text.length >= sizeof(copy) || memchr(text.data, '\0', text.length))
        return false;
    memcpy(copy, text.data, text.length);

    struct address parsed = {.family = strchr(copy, ':') ? AF_INET6 : AF_INET};

    if (inet_pton(parsed.family, copy, parsed.bytes) != 1)
        return false;
    *address = parsed;
    return true;
}

const char *address_format(const struct address *address, char text[ADDRESS_TEXT_SIZE])
{
    char *end = text;

    if (address->family == AF_INET6)
        return inet_ntop(AF_INET6, address->bytes, text, ADDRESS_TEXT_SIZE);
    /* inet_ntop() goes through sprintf(), and every log record holds two addresses. */
    for (int i = 0; address->family == AF_INET && i < 4; i++) {
        unsigned byte = address->bytes[i];

        if (i > 0)
            *end++ = '.';
        if (byte >= 100)
            *end++ = (char)('0' + byte / 100);
        if (byte >= 10)
            *end++ = (char)('0' + byte / 10 % 10);
        *end++ = (char)('0' + byte % 10);
    }
    *end = '\0';
    return text;
}

bool address_equals(const struct address *a, const struct address *b)
{
    return a->family == b->family && memcmp(a->bytes, b->bytes, sizeof(a->bytes)) == 0;
}

bool address_is_loopback(const struct address *address)
{
    static const struct address loopback6 = {AF_INET6, {[15] = 1}};

    return address->family == AF_INET ? address->bytes[0] == 127
                                      : address_equals(address, &loopback6);
}

bool address_is_unspecified(const struct address *address)
{
    return address->family && address_equals(address, &(struct address){.family = address->family});
}

unsigned address_bits(const struct address *address)
{
    return address->family == AF_INET ? 32 : 128;
}

static const struct cidr mapped_range = {{AF_INET6, {[10] = 0xff, 0xff}}, 96};

struct address address_unwrap(const struct address *address)
{
    static const struct cidr compatible = {{AF_INET6, {0}}, 96};
    static const struct cidr translated = {{AF_INET6, {[8] = 0xff, 0xff}}, 96};
    static const struct cidr nat64 = {{AF_INET6, {0, 0x64, 0xff, 0x9b}}, 96};
    static const struct cidr local_nat64 = {{AF_INET6, {0, 0x64, 0xff, 0x9b, 0, 1}}, 48};
    static const struct cidr six_to_four = {{AF_INET6, {0x20, 0x02}}, 16};

    if (address->family != AF_INET6 || address_is_loopback(address) ||
        address_is_unspecified(address))
        return *address;
    if (cidr_contains(&mapped_range, address) || cidr_contains(&compatible, address) ||
        cidr_contains(&translated, address) || cidr_contains(&nat64, address) ||
        cidr_contains(&local_nat64, address))
        return ipv4_at(address->bytes + 12);
    return cidr_contains(&six_to_four, address) ? ipv4_at(address->bytes + 2) : *address;
}

bool cidr_parse(struct slice text, struct cidr *cidr, struct diag *diag)
{
    struct slice rest = text, first = slice_split(&rest, '/');
    struct address address;
    char shown[CIDR_TEXT_SIZE];

    if (!address_parse(first, &address))
        return diag_quote(diag, text, "is not an address or a range such as 192.0.2.0/24");

    uint64_t prefix = address_bits(&address);

    if (first.length < text.length &&
        (!slice_to_number(rest, &prefix) || prefix > address_bits(&address)))
        return diag_quote(diag, text,
                          address.family == AF_INET ? "needs a prefix length from 0 to 32"
                                                    : "needs a prefix length from 0 to 128");
    *cidr = cidr_around(&address, (unsigned)prefix);
    if (!address_equals(&cidr->base, &address))
        return diag_set(diag, "'%.*s' has bits set beyond its prefix; that range is written %s",
                        SLICE_ARGS(text), cidr_format(cidr, shown));
    return true;
}

struct cidr cidr_around(const struct address *address, unsigned prefix)
{
    struct cidr cidr = {.base.family = address->family, .prefix = (uint8_t)prefix};

    memcpy(cidr.base.bytes, address->bytes, prefix / 8);
    if (prefix % 8)
        cidr.base.bytes[prefix / 8] = address->bytes[prefix / 8] & (0xff00 >> prefix % 8);
    return cidr;
}

bool cidr_contains(const struct cidr *cidr, const struct address *address)
{
    if (!address->family || address->family != cidr->base.family)
        return false;

    size_t whole = cidr->prefix / 8;

    for (size_t i = 0; i < whole; i++)
        if (address->bytes[i] != cidr->base.bytes[i])
            return false;
    return cidr->prefix % 8 == 0 ||
           (address->bytes[whole] & (0xff00 >> cidr->prefix % 8)) == cidr->base.bytes[whole];
}

const char *cidr_format(const struct cidr *cidr, char text[CIDR_TEXT_SIZE])
{
    size_t length = strlen(address_format(&cidr->base, text));

    snprintf(text + length, CIDR_TEXT_SIZE - length, "/%u", cidr->prefix);
    return text;
}

bool port_parse(struct slice text, uint16_t *port)
{
    uint64_t number;

    if (!slice_to_number(text, &number) || number == 0 || number > UINT16_MAX)
        return false;
    *port = (uint16_t)number;
    return true;
}

bool endpoint_parse(struct slice text, uint16_t default_port, struct endpoint *endpoint,
                    struct diag *diag)
{
    struct slice address = text, port = {0};

    if (slice_starts_with(text, SLICE("["))) {
        port = slice_skip(text, 1);
        address = slice_split(&port, ']');
        if (address.length + 1 == text.length)
            address = text;
    } else if (!address_parse(text, &endpoint->address)) {
        struct slice rest = text;

        address = slice_split(&rest, ':');
        port = slice_skip(text, address.length);
    }
    if (!address_parse(address, &endpoint->address))
        return diag_quote(diag, text,
                          "is not an address and port such as 127.0.0.1:3128 or [::1]:3128");
    endpoint->port = port.length ? 0 : default_port;
    if (endpoint->port || slice_equals(port, SLICE(":0")) ||
        (slice_starts_with(port, SLICE(":")) && port_parse(slice_skip(port, 1), &endpoint->port)))
        return true;
    return diag_quote(diag, text, "needs a port from 1 to 65535 after a colon");
}

const char *endpoint_format(const struct endpoint *endpoint, char text[ENDPOINT_TEXT_SIZE])
{
    char address[ADDRESS_TEXT_SIZE];

    snprintf(text, ENDPOINT_TEXT_SIZE, endpoint->address.family == AF_INET6 ? "[%s]:%u" : "%s:%u",
             address_format(&endpoint->address, address), endpoint->port);
    return text;
}

bool endpoint_equals(const struct endpoint *a, const struct endpoint *b)
{
    return a->port == b->port && address_equals(&a->address, &b->address);
}

socklen_t endpoint_to_sockaddr(const struct endpoint *endpoint, struct sockaddr_storage *storage)
{
    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(endpoint->port)};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons(endpoint->port)};

    memset(storage, 0, sizeof(*storage));
    if (endpoint->address.family == AF_INET) {
        memcpy(&v4.sin_addr, endpoint->address.bytes, sizeof(v4.sin_addr));
        memcpy(storage, &v4, sizeof(v4));
        return sizeof(v4);
    }
    memcpy(&v6.sin6_addr, endpoint->address.bytes, sizeof(v6.sin6_addr));
    memcpy(storage, &v6, sizeof(v6));
    return sizeof(v6);
}

struct endpoint endpoint_from_sockaddr(const struct sockaddr *sockaddr)
{
    struct endpoint endpoint = {0};

    if (sockaddr->sa_family == AF_INET) {
        struct sockaddr_in v4;

        memcpy(&v4, sockaddr, sizeof(v4));
        endpoint = (struct endpoint){ipv4_at(&v4.sin_addr), ntohs(v4.sin_port)};
    } else if (sockaddr->sa_family == AF_INET6) {
        struct sockaddr_in6 v6;

        memcpy(&v6, sockaddr, sizeof(v6));
        endpoint = (struct endpoint){{.family = AF_INET6}, ntohs(v6.sin6_port)};
        memcpy(endpoint.address.bytes, &v6.sin6_addr, sizeof(v6.sin6_addr));
        if (cidr_contains(&mapped_range, &endpoint.address))
            endpoint.address = ipv4_at(endpoint.address.bytes + 12);
    }
    return endpoint;
}

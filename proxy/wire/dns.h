/* Reads a DNS query and writes its reply (RFC 1035, and EDNS of RFC 6891). */
#pragma once

#include "common/buffer.h"
#include "common/net/host.h"
#include "proxy/wire/parse_result.h"

enum {
    DNS_QUERY_MAX = 1232, /* the size that replies advertise; real queries are far smaller */
    DNS_NAME_MAX = 255,
    DNS_TYPE_TEXT_SIZE = 10,
    DNS_DATAGRAM_MAX = 512, /* what every client takes */
    DNS_TYPE_TXT = 16,
    DNS_TYPE_SRV = 33,
};

enum dns_code {
    DNS_NO_ERROR = 0,
    DNS_FORMAT_ERROR = 1,
    DNS_SERVER_FAILURE = 2,
    DNS_NOT_IMPLEMENTED = 4,
    DNS_REFUSED = 5,
    DNS_BAD_VERSION = 16,
};

struct dns_query {
    uint16_t id, flags;
    struct slice question; /* borrowed from the message; empty if it could not be read */
    uint16_t type;
    bool wants_ipv4;    /* type A, class IN */
    bool wants_records; /* type SRV or TXT, class IN */
    bool has_edns;

    struct host name;           /* of length 0 if what was asked for is not a host name */
    char spelled[DNS_NAME_MAX]; /* the labels as they came, joined by dots: any bytes */
    uint8_t spelled_length;

    enum dns_code code; /* the reply that goes with the error */
    const char *error;  /* static text, or NULL */
};

/* False for a message that must get no reply: a runt, or one that is a reply itself. */
bool dns_parse_query(struct slice message, struct dns_query *query);

/* Takes one message from a TCP stream. `bytes` is all that is not yet consumed. */
enum parse dns_parse_frame(struct slice bytes, struct slice *message, size_t *used);

struct dns_reply {
    enum dns_code code;
    struct address address; /* IPv4, or none for an empty answer */
    uint32_t ttl_seconds;
    struct slice
        records;       /* of the question's type: the data of each, as dns_write_frame() puts it */
    size_t size_limit; /* if they would take the reply past it, it has none and is truncated */
};

struct dns_service {
    uint16_t priority, weight, port;
    struct host target;
};

/* Appends an SRV record to `records`. */
void dns_add_service(struct buffer *records, const struct dns_service *service);

/* Without `records`, a reply is at most 298 bytes. */
void dns_write_reply(struct buffer *out, const struct dns_query *query,
                     const struct dns_reply *reply);
void dns_write_frame(struct buffer *out, struct slice message);

/* "AAAA", or for a rare type "TYPE99" (RFC 3597 section 5). */
const char *dns_type_name(uint16_t type, char text[DNS_TYPE_TEXT_SIZE]);

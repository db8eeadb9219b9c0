/* A host in the one spelling that rules, certificates and the log use. */
#pragma once

#include "common/net/address.h"

enum { HOST_MAX = 253, AUTHORITY_TEXT_SIZE = HOST_MAX + 9 };

/* `text` holds only a-z, 0-9 and "-_.:", so it is safe in a terminal and in JSON. */
struct host {
    char text[HOST_MAX + 1]; /* A-labels without a trailing dot, or an address without brackets */
    uint8_t length;          /* 0 for no host */
    struct address address;  /* its family is 0 for a name */
};

/* A name in any case or script, a dotted quad, or IPv6 with or without brackets. Other numeric
 * forms (127.1, 0x7f000001) and control bytes are refused. The diagnostic is printable ASCII. */
bool host_parse(struct slice text, struct host *host, struct diag *diag);
void host_from_address(const struct address *address, struct host *host);

/* HOST or HOST:PORT, with IPv6 in brackets. `*port` is 0 if none is given. */
bool authority_parse(struct slice text, struct host *host, uint16_t *port, struct diag *diag);
/* The reverse; port 0 is left out. */
const char *authority_format(const struct host *host, uint16_t port,
                             char text[AUTHORITY_TEXT_SIZE]);

static inline struct slice host_slice(const struct host *host)
{
    return (struct slice){host->text, host->length};
}

static inline bool host_is_address(const struct host *host)
{
    return host->address.family != 0;
}

static inline bool host_is_loopback(const struct host *host)
{
    return address_is_loopback(&host->address) ||
           slice_equals(host_slice(host), SLICE("localhost"));
}

static inline bool host_equals(const struct host *a, const struct host *b)
{
    return slice_equals(host_slice(a), host_slice(b));
}

/* Where CONNECT, SOCKS5 and captured connections meet: judges the destination, looks at what the
 * client says first, and then tunnels, decrypts or refuses it. */
#pragma once

#include "proxy/core/client.h"

struct sniff_order {
    enum via via;
    struct host host;
    uint16_t port;
    bool deny_at_once; /* the client could not show a denial that came inside the connection */
    /* Tells the client, once, whether it may go on. NULL if it does not know that it is proxied. */
    void (*answer)(struct client *client, const struct refusal *refusal);
};

/* The client's sandbox must be known. */
void sniff_start(struct client *client, const struct sniff_order *order);

/* The few requests to the kernel that set up the loopback interface. On failure errno tells why. */
#pragma once

#include "common/net/address.h"

enum route {
    ROUTE_OUTWARD, /* other addresses are foreign, for a firewall to redirect or reject */
    ROUTE_LOCAL,   /* every address is this host's own */
};

bool netlink_raise_loopback(void);
bool netlink_add_address(const struct address *address);
bool netlink_add_default_route(const struct address *source, enum route route);

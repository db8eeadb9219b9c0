/* The jail's network: a loopback interface and nothing else, so that without the daemon nothing
 * leaves. The listeners are bound in it, and the daemon accepts on them from outside. */
#pragma once

#include "common/control/message.h"
#include "ctl/run/options.h"

/* Its own addresses. RFC 7600 sets the first aside for a host that has no other. */
#define JAIL_ADDRESS_V4 "192.0.0.8"
#define JAIL_ADDRESS_V6 "fd65:6772:6573:7364::8"

/* The ports lie above those that the kernel hands out, where no server is likely to want them. */
enum { JAIL_PROXY_PORT = 61080, JAIL_TRANSPARENT_PORT = 61081 };
enum { JAIL_PACKET_GROUP = 1 };

/* What the daemon is to serve; see "attach" in ctl/daemon/client.h. */
struct network {
    int fds[MESSAGE_FDS_MAX];
    const char *kinds[MESSAGE_FDS_MAX];
    size_t count;
    int programs; /* the jail's end of the listener of that kind, or -1 */
    bool ipv6;
    bool redirected; /* if not, only the common ports are captured, and no packet is logged */
};

/* Builds it in this process's network namespace, which must be new. */
bool network_build(struct network *network, const struct run_options *options, struct diag *diag);

/* True for the ports on which the proxy listens where no firewall can redirect. */
bool network_is_common_port(uint16_t port);

#include "ctl/jail/network.h"

#include <stdio.h>

#include "common/net/nflog.h"
#include "common/net/resolver_files.h"
#include "ctl/jail/namespaces.h"
#include "ctl/jail/netlink.h"
#include "ctl/jail/redirect.h"
#include "ctl/jail/redirect_netlink.h"
#include "ctl/workspace/search_path.h"

/* What is captured where no firewall can redirect: ssh, HTTP and HTTPS. */
static const uint16_t common_ports[] = {22, 80, 443};

static struct address parsed(const char *text)
{
    struct address address = {0};

    address_parse(slice_of(text), &address);
    return address;
}

static void add_listener(struct network *network, const char *kind, int fd)
{
    network->kinds[network->count] = kind;
    network->fds[network->count++] = fd;
}

static bool listen_at(struct network *network, const char *kind, int type, const char *address,
                      uint16_t port, struct diag *diag)
{
    struct endpoint endpoint = {parsed(address), port};
    struct sockaddr_storage storage;
    socklen_t size = endpoint_to_sockaddr(&endpoint, &storage);
    int fd = socket(storage.ss_family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), on = 1;

    if (fd < 0)
        return diag_errno(diag, "cannot make a socket in the jail");
    add_listener(network, kind, fd);
    if (storage.ss_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof on);
    if (bind(fd, (struct sockaddr *)&storage, size) != 0 ||
        (type == SOCK_STREAM && listen(fd, SOMAXCONN) != 0))
        return diag_errno(diag, "cannot listen on %s port %u in the jail", address, port);
    return true;
}

static bool listen_on_loopback(struct network *network, const char *kind, int type, uint16_t port,
                               struct diag *diag)
{
    return listen_at(network, kind, type, "127.0.0.1", port, diag) &&
           (!network->ipv6 || listen_at(network, kind, type, "::1", port, diag));
}

static bool capture_by_redirect(struct network *network, struct diag *diag)
{
    int packets = nflog_open(JAIL_PACKET_GROUP);

    if (packets >= 0)
        add_listener(network, "packets", packets);
    return listen_on_loopback(network, "transparent", SOCK_STREAM, JAIL_TRANSPARENT_PORT, diag);
}

static bool capture_common_ports(struct network *network, struct diag *diag)
{
    for (size_t i = 0; i < COUNT_OF(common_ports); i++)
        if (!listen_at(network, "transparent", SOCK_STREAM, "0.0.0.0", common_ports[i], diag) ||
            (network->ipv6 &&
             !listen_at(network, "transparent", SOCK_STREAM, "::", common_ports[i], diag)))
            return false;
    return true;
}

bool network_is_common_port(uint16_t port)
{
    for (size_t i = 0; i < COUNT_OF(common_ports); i++)
        if (common_ports[i] == port)
            return true;
    return false;
}

/* The daemon takes a captured connection to loopback for one to the host's localhost. */
static bool capture_host_ports(struct network *network, const struct run_ports *ports,
                               struct diag *diag)
{
    for (size_t i = 0; i < ports->host_count; i++)
        if ((network->redirected || !network_is_common_port(ports->host[i])) &&
            !listen_on_loopback(network, "transparent", SOCK_STREAM, ports->host[i], diag))
            return false;
    return true;
}

static bool open_programs(struct network *network, struct diag *diag)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) != 0)
        return diag_errno(diag, "cannot make a socket pair");
    add_listener(network, "programs", ends[0]);
    network->programs = ends[1];
    return true;
}

/* The command has no capabilities, yet may serve on any port, and ping: that is then logged.
 * These are conveniences, so may fail. */
static void permit_unprivileged_use(gid_t group)
{
    char range[24];

    snprintf(range, sizeof range, "%u %u", group, group);
    namespaces_set("/proc/sys/net/ipv4/ping_group_range", range);
    namespaces_set("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
}

static enum coverage load_firewall(const struct run_options *options)
{
    if (redirect_netlink_load())
        return REDIRECT_ALL;

    char *search_path = search_path_narrow(flag_value(&options->flags, "workspace"));
    enum coverage coverage = redirect_load();

    search_path_restore(search_path);
    return coverage;
}

bool network_build(struct network *network, const struct run_options *options, struct diag *diag)
{
    struct address v4 = parsed(JAIL_ADDRESS_V4), v6 = parsed(JAIL_ADDRESS_V6);
    enum coverage coverage;
    enum route route;

    *network = (struct network){.programs = -1};
    if (!netlink_raise_loopback() || !netlink_add_address(&v4))
        return diag_errno(diag, "cannot set up the jail's network interface");
    coverage = load_firewall(options);
    network->redirected = coverage != REDIRECT_NONE;
    network->ipv6 = coverage != REDIRECT_IPV4 && netlink_add_address(&v6);
    route = network->redirected ? ROUTE_OUTWARD : ROUTE_LOCAL;
    if (!netlink_add_default_route(&v4, route) ||
        (network->ipv6 && !netlink_add_default_route(&v6, route)))
        return diag_errno(diag, "cannot add the jail's default routes");
    permit_unprivileged_use(options->user.gid);
    return listen_at(network, "proxy", SOCK_STREAM, "127.0.0.1", JAIL_PROXY_PORT, diag) &&
           listen_on_loopback(network, "dns-udp", SOCK_DGRAM, DNS_PORT, diag) &&
           listen_on_loopback(network, "dns-tcp", SOCK_STREAM, DNS_PORT, diag) &&
           (network->redirected ? capture_by_redirect(network, diag)
                                : capture_common_ports(network, diag)) &&
           capture_host_ports(network, &options->ports, diag) &&
           (flag_given(&options->flags, "no-programs") || open_programs(network, diag));
}

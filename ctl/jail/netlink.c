#include "ctl/jail/netlink.h"

#include <errno.h>
#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <unistd.h>

#include "common/store/file.h"

enum { LOOPBACK_INDEX = 1 };

/* Room for any of these requests, and for the answer, which repeats it. */
union packet {
    struct nlmsghdr header;
    char bytes[512];
};

/* Returns the zeroed header of the request's own kind. */
static void *begin(union packet *packet, uint16_t type, uint16_t flags, size_t header_size)
{
    *packet = (union packet){.bytes = {0}};
    mnl_nlmsg_put_header(packet);
    packet->header.nlmsg_type = type;
    packet->header.nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags;
    return mnl_nlmsg_put_extra_header(&packet->header, header_size);
}

static bool ask(int fd, union packet *packet)
{
    ssize_t size;

    if (send(fd, packet, packet->header.nlmsg_len, 0) < 0)
        return false;
    size = recv(fd, packet, sizeof *packet, 0);
    return size > 0 && mnl_cb_run(packet, (size_t)size, 0, 0, NULL, NULL) != MNL_CB_ERROR;
}

static bool ask_routing(union packet *packet)
{
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    bool ok = fd >= 0 && ask(fd, packet);

    file_close(fd);
    return ok;
}

bool netlink_raise_loopback(void)
{
    union packet packet;
    struct ifinfomsg *link = begin(&packet, RTM_NEWLINK, 0, sizeof *link);

    link->ifi_index = LOOPBACK_INDEX;
    link->ifi_flags = link->ifi_change = IFF_UP;
    return ask_routing(&packet);
}

bool netlink_add_address(const struct address *address)
{
    union packet packet;
    struct ifaddrmsg *added = begin(&packet, RTM_NEWADDR, NLM_F_CREATE, sizeof *added);

    added->ifa_family = address->family;
    added->ifa_prefixlen = (uint8_t)address_bits(address);
    added->ifa_flags = IFA_F_NODAD;
    added->ifa_index = LOOPBACK_INDEX;
    mnl_attr_put(&packet.header, IFA_LOCAL, address_bits(address) / 8, address->bytes);
    return ask_routing(&packet);
}

bool netlink_add_default_route(const struct address *source, enum route route)
{
    union packet packet;
    struct rtmsg *added = begin(&packet, RTM_NEWROUTE, NLM_F_CREATE, sizeof *added);

    added->rtm_family = source->family;
    added->rtm_table = RT_TABLE_MAIN;
    added->rtm_protocol = RTPROT_STATIC;
    added->rtm_scope = route == ROUTE_LOCAL ? RT_SCOPE_HOST : RT_SCOPE_LINK;
    added->rtm_type = route == ROUTE_LOCAL ? RTN_LOCAL : RTN_UNICAST;
    mnl_attr_put_u32(&packet.header, RTA_OIF, LOOPBACK_INDEX);
    mnl_attr_put(&packet.header, RTA_PREFSRC, address_bits(source) / 8, source->bytes);
    return ask_routing(&packet);
}

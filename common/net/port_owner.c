#include "common/net/port_owner.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>

#include "common/control/socket.h"
#include "common/store/file.h"

/* sock_diag(7). Asked for a connection from nowhere, the kernel gives the listener that it would
 * reach, which may be at the unspecified address. */
char *port_owner(const struct endpoint *endpoint)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {{.nlmsg_len = sizeof(request),
                  .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                  .nlmsg_flags = NLM_F_REQUEST},
                 {.sdiag_family = (uint8_t)endpoint->address.family,
                  .sdiag_protocol = IPPROTO_TCP,
                  .id = {.idiag_sport = htons(endpoint->port),
                         .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } reply;
    int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);

    memcpy(request.body.id.idiag_src, endpoint->address.bytes, sizeof(request.body.id.idiag_src));

    bool found = fd >= 0 && send(fd, &request, sizeof(request), 0) == sizeof(request) &&
                 recv(fd, &reply, sizeof(reply), MSG_DONTWAIT) == sizeof(reply) &&
                 reply.header.nlmsg_type == SOCK_DIAG_BY_FAMILY;

    file_close(fd);
    return found ? control_user_name(reply.body.idiag_uid) : NULL;
}

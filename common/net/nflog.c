#include "common/net/nflog.h"

#include <arpa/inet.h>
#include <libmnl/libmnl.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_log.h>

#include "common/store/file.h"

enum { COPIED_BYTES = 128 }; /* the headers, with some IPv6 extensions */

int nflog_open(uint16_t group)
{
    _Alignas(struct nlmsghdr) char bytes[512] = {0};
    struct nlmsghdr *request = mnl_nlmsg_put_header(bytes);
    struct nfgenmsg *subject = mnl_nlmsg_put_extra_header(request, sizeof(*subject));
    struct nfulnl_msg_config_cmd command = {NFULNL_CFG_CMD_BIND};
    struct nfulnl_msg_config_mode mode = {htonl(COPIED_BYTES), NFULNL_COPY_PACKET, 0};
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_NETFILTER);
    ssize_t size;

    if (fd < 0)
        return -1;
    request->nlmsg_type = NFNL_SUBSYS_ULOG << 8 | NFULNL_MSG_CONFIG;
    request->nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK;
    *subject = (struct nfgenmsg){.version = NFNETLINK_V0, .res_id = htons(group)};
    mnl_attr_put(request, NFULA_CFG_CMD, sizeof(command), &command);
    mnl_attr_put(request, NFULA_CFG_MODE, sizeof(mode), &mode);
    /* Otherwise a packet waits in the kernel for a second before it is reported. */
    mnl_attr_put_u32(request, NFULA_CFG_QTHRESH, htonl(1));
    /* The kernel has answered by the time that send() returns. */
    if (send(fd, request, request->nlmsg_len, 0) >= 0 &&
        (size = recv(fd, bytes, sizeof(bytes), 0)) > 0 &&
        mnl_cb_run(bytes, (size_t)size, 0, 0, NULL, NULL) != MNL_CB_ERROR)
        return fd;

    file_close(fd);
    return -1;
}

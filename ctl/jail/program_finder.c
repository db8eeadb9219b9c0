#include "ctl/jail/program_finder.h"

#include <errno.h>
#include <netinet/in.h>
#include <sys/resource.h>
#include <unistd.h>

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>

#include "common/control/message.h"
#include "common/net/original_destination.h"
#include "common/store/file.h"
#include "ctl/jail/network.h"

/* Both the channel's buffer and the user's allowance of descriptors in flight can be full, and
 * poll() tells only of the first. */
enum { RETRY_MS = 2 };

void program_finder_open(struct program_finder *finder, int channel)
{
    struct rlimit files;

    *finder = (struct program_finder){.channel = channel, .diagnostics = -1, .connection = -1};
    socket_owners_open(&finder->owners);
    if (channel < 0)
        return;
    finder->diagnostics = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    /* That allowance is this limit. */
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

static void put_endpoint(const struct endpoint *endpoint, __be32 address[4], __be16 *port)
{
    memcpy(address, endpoint->address.bytes, endpoint->address.family == AF_INET ? 4 : 16);
    *port = htons(endpoint->port);
}

/* The inode of the client's end of the connection; 0 if the client has closed it. */
static uint32_t find_inode(const struct program_finder *finder)
{
    const struct endpoint *peer = &finder->answer.peer;
    struct endpoint arrival, original = {{AF_INET, {127, 0, 0, 1}}, JAIL_PROXY_PORT};
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {
        {.nlmsg_len = sizeof(request),
         .nlmsg_type = SOCK_DIAG_BY_FAMILY,
         .nlmsg_flags = NLM_F_REQUEST},
        {.sdiag_family = (uint8_t)peer->address.family,
         .sdiag_protocol = IPPROTO_TCP,
         .id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}},
    };
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } reply;

    if (finder->answer.transparent &&
        !original_destination(finder->connection, &arrival, &original))
        return 0;
    put_endpoint(peer, request.body.id.idiag_src, &request.body.id.idiag_sport);
    put_endpoint(&original, request.body.id.idiag_dst, &request.body.id.idiag_dport);
    /* The kernel has answered by the time that send() returns. */
    return send(finder->diagnostics, &request, sizeof(request), 0) > 0 &&
                   recv(finder->diagnostics, &reply, sizeof(reply), MSG_DONTWAIT) ==
                       sizeof(reply) &&
                   reply.header.nlmsg_type == SOCK_DIAG_BY_FAMILY
               ? reply.body.idiag_inode
               : 0;
}

/* Appends where a link of the process leads, and returns its length. */
static size_t append_link(struct program_finder *finder, struct slice name)
{
    char *out = finder->answer.text + (finder->answer_size - PROGRAM_QUERY_SIZE);
    size_t length = socket_owner_read_link(&finder->owners, (pid_t)finder->answer.pid, name, out,
                                           PROGRAM_PATH_MAX);

    finder->answer_size += length;
    return length;
}

/* False if none waits. */
static bool take_question(struct program_finder *finder)
{
    struct program_query *answer = &finder->answer;
    ssize_t size =
        message_receive_part(finder->channel, answer, PROGRAM_QUERY_SIZE, &finder->connection, 1);

    if (size == 0) {
        close(finder->channel);
        finder->channel = -1;
    }
    if (finder->connection < 0)
        return false;

    uint32_t inode = find_inode(finder);

    finder->answer_size = PROGRAM_QUERY_SIZE;
    answer->pid = inode ? (uint32_t)socket_owner_find(&finder->owners, inode) : 0;
    if (answer->pid) {
        answer->program_length = (uint16_t)append_link(finder, SLICE("/exe"));
        append_link(finder, SLICE("/cwd"));
    }
    return true;
}

static void send_answer(struct program_finder *finder)
{
    struct slice answer = {(const char *)&finder->answer, finder->answer_size};

    if (message_send_part(finder->channel, answer, &finder->connection, 1) < 0 &&
        (errno == EAGAIN || errno == ETOOMANYREFS || errno == ENOBUFS))
        return;
    close(finder->connection);
    finder->connection = -1;
}

int program_finder_prepare(const struct program_finder *finder, struct pollfd *fd)
{
    *fd = (struct pollfd){finder->connection < 0 ? finder->channel : -1, POLLIN, 0};
    return finder->connection < 0 ? -1 : RETRY_MS;
}

void program_finder_attend(struct program_finder *finder, bool readable)
{
    if (finder->connection >= 0 || (readable && take_question(finder)))
        send_answer(finder);
}

void program_finder_close(struct program_finder *finder)
{
    /* From here on the daemon cannot ask, and serves what it accepts at once. */
    shutdown(finder->channel, SHUT_RD);
    while (finder->channel >= 0 && finder->connection < 0 && take_question(finder))
        send_answer(finder);
    file_close(finder->channel);
    file_close(finder->connection);
    file_close(finder->diagnostics);
    socket_owners_close(&finder->owners);
}

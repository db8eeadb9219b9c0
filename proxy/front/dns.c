#include "proxy/front/dns.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "proxy/front/dns_answer.h"
#include "proxy/wire/dns.h"

enum { DATAGRAMS_PER_TURN = 32, READ_SIZE = 2048 };

/* A datagram's ancillary data: the address to which it was sent. */
union arrival {
    struct cmsghdr aligned;
    char bytes[CMSG_SPACE(sizeof(struct in6_pktinfo))];
};

struct dns_connection {
    struct worker *worker;
    struct share *share;
    uint64_t listener;
    struct endpoint client;
    struct event readable;
    struct timer deadline;
    struct buffer input;
    LIST_ENTRY(dns_connection) link;
};

static _Thread_local LIST_HEAD(, dns_connection) connections;

/* The kernel reads the address off the packet when it is received, so this is not too late for
 * those that already wait. An IPv6 socket reports IPv4 addresses as mapped ones. */
static void ask_for_arrival_addresses(int fd)
{
    const int on = 1;

    if (setsockopt(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO, &on, sizeof(on)) != 0)
        setsockopt(fd, IPPROTO_IP, IP_PKTINFO, &on, sizeof(on));
}

/* A socket bound to every address would reply from the one that routing prefers. Neither a client
 * nor the firewall that has to undo its redirect knows a reply from any but the address asked. */
static void reply_from_arrival_address(struct msghdr *message)
{
    struct cmsghdr *control = CMSG_FIRSTHDR(message);

    if (!control || message->msg_flags & MSG_CTRUNC) {
        message->msg_controllen = 0;
    } else if (control->cmsg_level == IPPROTO_IP && control->cmsg_type == IP_PKTINFO) {
        struct in_pktinfo info;

        memcpy(&info, CMSG_DATA(control), sizeof(info));
        info = (struct in_pktinfo){.ipi_spec_dst = info.ipi_addr};
        memcpy(CMSG_DATA(control), &info, sizeof(info));
    } else if (control->cmsg_level == IPPROTO_IPV6 && control->cmsg_type == IPV6_PKTINFO) {
        struct in6_pktinfo info;

        memcpy(&info, CMSG_DATA(control), sizeof(info));
        if (!IN6_IS_ADDR_LINKLOCAL(&info.ipi6_addr))
            info.ipi6_ifindex = 0;
        memcpy(CMSG_DATA(control), &info, sizeof(info));
    }
}

/* False if none was waiting. */
static bool serve_datagram(struct worker *worker, const struct listener *listener,
                           struct buffer *reply)
{
    char query[DNS_QUERY_MAX];
    struct sockaddr_storage peer;
    union arrival arrival = {0};
    struct iovec data = {query, sizeof(query)};
    struct msghdr message = {
        .msg_name = &peer,
        .msg_namelen = sizeof(peer),
        .msg_iov = &data,
        .msg_iovlen = 1,
        .msg_control = &arrival,
        .msg_controllen = sizeof(arrival),
    };
    ssize_t length = recvmsg(listener->fd, &message, MSG_DONTWAIT);

    if (length < 0)
        return false;

    struct endpoint client = endpoint_from_sockaddr((struct sockaddr *)&peer);

    buffer_clear(reply);
    if (dns_answer(worker, listener, &client, (struct slice){query, (size_t)length}, reply)) {
        data = (struct iovec){reply->data, buffer_length(reply)};
        reply_from_arrival_address(&message);
        sendmsg(listener->fd, &message, MSG_DONTWAIT); /* if it is lost, the client asks again */
    }
    return true;
}

void dns_serve_datagrams(struct worker *worker, const struct listener *listener)
{
    struct buffer reply = {0};

    ask_for_arrival_addresses(listener->fd);
    for (int i = 0; i < DATAGRAMS_PER_TURN && serve_datagram(worker, listener, &reply); i++)
        continue;
    buffer_free(&reply);
}

static void connection_close(struct dns_connection *connection)
{
    LIST_REMOVE(connection, link);
    timer_stop(&connection->deadline);
    event_del(&connection->readable);
    close(event_get_fd(&connection->readable));
    share_return(connection->share, RESOURCE_DESCRIPTORS, 1);
    buffer_free(&connection->input);
    free(connection);
}

static void on_deadline(struct timer *timer)
{
    connection_close(CONTAINER_OF(timer, struct dns_connection, deadline));
}

/* Only a whole query earns more time, so a client cannot hold on by dripping bytes. */
static void connection_extend(struct dns_connection *connection)
{
    timer_set(&connection->deadline, connection->worker->settings->timeouts.dns_ms);
}

/* Answers every whole query that has been read. False if the connection cannot go on. */
static bool connection_answer(struct dns_connection *connection, struct buffer *replies)
{
    struct worker *worker = connection->worker;
    const struct listener *listener = snapshot_listener(worker->snapshot, connection->listener);
    struct buffer reply = {0};
    struct slice query;
    enum parse result;
    size_t used;

    if (!listener)
        return false;
    while ((result = dns_parse_frame(buffer_slice(&connection->input), &query, &used)) ==
               PARSE_DONE &&
           dns_answer(worker, listener, &connection->client, query, &reply)) {
        dns_write_frame(replies, buffer_slice(&reply));
        buffer_clear(&reply);
        buffer_consume(&connection->input, used);
        connection_extend(connection);
    }
    buffer_free(&reply);
    return result == PARSE_MORE;
}

static void on_readable(evutil_socket_t fd, short events, void *argument)
{
    struct dns_connection *connection = argument;
    struct buffer replies = {0};
    ssize_t length =
        recv(fd, buffer_reserve(&connection->input, READ_SIZE), READ_SIZE, MSG_DONTWAIT);
    bool open = length < 0 && errno == EAGAIN;

    (void)events;
    if (length > 0) {
        buffer_commit(&connection->input, (size_t)length);
        open = connection_answer(connection, &replies);
    }
    /* Nothing is queued here: a client that lets the kernel's buffer fill up is not reading. */
    length = (ssize_t)buffer_length(&replies);
    if (length && send(fd, replies.data, (size_t)length, MSG_DONTWAIT | MSG_NOSIGNAL) != length)
        open = false;
    buffer_free(&replies);
    if (!open)
        connection_close(connection);
}

static bool take_place(const struct listener *listener, struct share *share)
{
    const struct dns_connection *connection;
    size_t same = 0;

    LIST_FOREACH (connection, &connections, link)
        same += connection->listener == listener->id && connection->share == share;
    return same < DNS_LISTENER_CONNECTIONS_MAX && share_take(share, RESOURCE_DESCRIPTORS, 1);
}

static void log_overload(struct worker *worker, const struct share *share,
                         const struct endpoint *client)
{
    struct record record = {
        .event = EVENT_DNS,
        .sandbox = slice_of(share->name),
        .client = *client,
        .verdict = OUTCOME_BLOCK,
        .reason = REASON_OVERLOADED,
        .detail = SLICE("too many DNS connections are open"),
    };

    log_queue_emit(worker->log_queue, &record);
}

void dns_serve_connection(struct worker *worker, const struct listener *listener, int fd,
                          const struct endpoint *client)
{
    enum reason unknown;
    struct share *share =
        shares_of(worker->shares, listener_identify(listener, &client->address, NULL, &unknown));

    if (!take_place(listener, share)) {
        log_overload(worker, share, client);
        close(fd);
        return;
    }

    struct dns_connection *connection = xmalloc(sizeof(*connection));

    *connection = (struct dns_connection){
        .worker = worker, .share = share, .listener = listener->id, .client = *client};
    LIST_INSERT_HEAD(&connections, connection, link);
    timer_init(&connection->deadline, worker->loop, on_deadline);
    connection_extend(connection);
    event_assign(&connection->readable, loop_base(worker->loop), fd, EV_READ | EV_PERSIST,
                 on_readable, connection);
    event_add(&connection->readable, NULL); /* if this fails, the deadline closes it */
}

void dns_close_connections(struct worker *worker)
{
    for (struct dns_connection *next, *each = LIST_FIRST(&connections); each; each = next) {
        next = LIST_NEXT(each, link);
        if (each->worker == worker)
            connection_close(each);
    }
}

#include "proxy/front/dns.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "proxy/front/dns_forward.h"
#include "proxy/io/shared_buffers.h"

enum { DATAGRAMS_PER_TURN = 32, READ_SIZE = 2048 };

struct dns_connection {
    struct worker *worker;
    struct share *share;
    struct dns_asker asker;
    struct event readable;
    struct timer deadline;
    struct buffer input;
    LIST_ENTRY(dns_connection) link;
};

static _Thread_local LIST_HEAD(, dns_connection) connections;
static _Thread_local uint64_t last_connection_id;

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

/* If it is lost, the client asks again. */
static void send_datagram(struct worker *worker, const struct dns_asker *asker, struct slice reply)
{
    const struct listener *listener = snapshot_listener(worker->snapshot, asker->listener);
    struct iovec data = {(void *)reply.data, reply.length};
    struct msghdr message = {
        .msg_name = (void *)&asker->peer,
        .msg_namelen = asker->peer_size,
        .msg_iov = &data,
        .msg_iovlen = 1,
        .msg_control = (void *)&asker->arrival,
        .msg_controllen = asker->arrival_size,
    };

    if (listener)
        sendmsg(listener->fd, &message, MSG_DONTWAIT);
}

/* False if none was waiting. */
static bool serve_datagram(struct worker *worker, const struct listener *listener,
                           struct buffer *reply)
{
    char query[DNS_QUERY_MAX];
    struct dns_asker asker = {
        .listener = listener->id, .size_limit = DNS_DATAGRAM_MAX, .send = send_datagram};
    struct iovec data = {query, sizeof(query)};
    struct msghdr message = {
        .msg_name = &asker.peer,
        .msg_namelen = sizeof(asker.peer),
        .msg_iov = &data,
        .msg_iovlen = 1,
        .msg_control = &asker.arrival,
        .msg_controllen = sizeof(asker.arrival),
    };
    ssize_t length = recvmsg(listener->fd, &message, MSG_DONTWAIT);

    if (length < 0)
        return false;
    reply_from_arrival_address(&message);
    asker.client = endpoint_from_sockaddr((struct sockaddr *)&asker.peer);
    asker.peer_size = message.msg_namelen;
    asker.arrival_size = message.msg_controllen;
    buffer_clear(reply);
    dns_answer(worker, listener, &asker, (struct slice){query, (size_t)length}, reply);
    if (buffer_length(reply))
        send_datagram(worker, &asker, buffer_slice(reply));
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
    const struct listener *listener =
        snapshot_listener(worker->snapshot, connection->asker.listener);
    struct buffer reply = {0};
    struct slice query;
    enum parse result;
    size_t used;

    if (!listener)
        return false;
    while ((result = dns_parse_frame(buffer_slice(&connection->input), &query, &used)) ==
               PARSE_DONE &&
           dns_answer(worker, listener, &connection->asker, query, &reply)) {
        if (buffer_length(&reply))
            dns_write_frame(replies, buffer_slice(&reply));
        buffer_clear(&reply);
        buffer_consume(&connection->input, used);
        connection_extend(connection);
    }
    buffer_free(&reply);
    return result == PARSE_MORE;
}

/* Nothing is queued here: a client that lets the kernel's buffer fill up is not reading. */
static bool connection_send(struct dns_connection *connection, struct slice frames)
{
    return frames.length == 0 ||
           send(event_get_fd(&connection->readable), frames.data, frames.length,
                MSG_DONTWAIT | MSG_NOSIGNAL) == (ssize_t)frames.length;
}

static void send_on_connection(struct worker *worker, const struct dns_asker *asker,
                               struct slice reply)
{
    struct dns_connection *connection = LIST_FIRST(&connections);
    struct buffer *frame = io_scratch(worker->io);

    while (connection && connection->asker.connection != asker->connection)
        connection = LIST_NEXT(connection, link);
    dns_write_frame(frame, reply);
    if (connection && !connection_send(connection, buffer_slice(frame)))
        connection_close(connection);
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
    open &= connection_send(connection, buffer_slice(&replies));
    buffer_free(&replies);
    if (!open)
        connection_close(connection);
}

static bool take_place(const struct listener *listener, struct share *share)
{
    const struct dns_connection *connection;
    size_t same = 0;

    LIST_FOREACH (connection, &connections, link)
        same += connection->asker.listener == listener->id && connection->share == share;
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

    *connection = (struct dns_connection){.worker = worker,
                                          .share = share,
                                          .asker = {.client = *client,
                                                    .listener = listener->id,
                                                    .size_limit = UINT16_MAX,
                                                    .send = send_on_connection,
                                                    .connection = ++last_connection_id}};
    LIST_INSERT_HEAD(&connections, connection, link);
    timer_init(&connection->deadline, worker->loop, on_deadline);
    connection_extend(connection);
    event_assign(&connection->readable, loop_base(worker->loop), fd, EV_READ | EV_PERSIST,
                 on_readable, connection);
    event_add(&connection->readable, NULL); /* if this fails, the deadline closes it */
}

void dns_close_connections(struct worker *worker)
{
    dns_forward_stop(worker);
    for (struct dns_connection *next, *each = LIST_FIRST(&connections); each; each = next) {
        next = LIST_NEXT(each, link);
        if (each->worker == worker)
            connection_close(each);
    }
}

#include "proxy/supervisor/listen_sockets.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/control/message.h"
#include "common/net/port_owner.h"
#include "common/store/file.h"

/* The kernel lowers it to net.core.somaxconn. */
enum { BACKLOG = 65535 };

static void enable(int fd, int level, int option)
{
    setsockopt(fd, level, option, &(int){1}, sizeof(int));
}

static const char *cure_for(int error)
{
    switch (error) {
    case EADDRINUSE:
        return "; stop what uses that port, or choose another";
    case EADDRNOTAVAIL:
        return "; no interface of this machine has that address";
    case EACCES:
        return "; a port below 1024 opens only as the daemon starts, and as root";
    default:
        return "";
    }
}

static void explain_failure(const struct endpoint *address, int type, struct diag *diag)
{
    int error = errno;
    char text[ENDPOINT_TEXT_SIZE];
    char *owner = error == EADDRINUSE && type == SOCK_STREAM ? port_owner(address) : NULL;

    diag_refuse(diag, error == EADDRINUSE ? ERROR_ADDRESS_IN_USE : ERROR_OTHER,
                "cannot listen on %s: %s%s%s%s", endpoint_format(address, text), strerror(error),
                owner ? " by a process of the user " : "", owner ? owner : "", cure_for(error));
    free(owner);
    errno = error;
}

static int bind_one(struct endpoint *address, enum listener_kind kind, enum binding binding,
                    struct diag *diag)
{
    struct sockaddr_storage storage;
    struct sockaddr *name = (struct sockaddr *)&storage;
    socklen_t length = endpoint_to_sockaddr(address, &storage);
    int type = kind == LISTENER_DNS_UDP ? SOCK_DGRAM : SOCK_STREAM;
    int fd = socket(address->address.family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0)
        goto failed;
    if (type == SOCK_STREAM)
        enable(fd, SOL_SOCKET, SO_REUSEADDR);
    if (address->address.family == AF_INET6)
        enable(fd, IPPROTO_IPV6, IPV6_V6ONLY);
    /* A firewall may be set up before the bridge that it is for. */
    if (kind != LISTENER_PROXY || binding == BIND_ANY_ADDRESS)
        enable(fd, IPPROTO_IP, IP_FREEBIND);
    if (bind(fd, name, length) != 0 || (type == SOCK_STREAM && listen(fd, BACKLOG) != 0) ||
        getsockname(fd, name, &length) != 0)
        goto failed;
    address->port = endpoint_from_sockaddr(name).port;
    return fd;
failed:
    explain_failure(address, type, diag);
    file_close(fd);
    return -1;
}

int sockets_bind(struct endpoint *address, enum listener_kind kind, struct diag *diag)
{
    return bind_one(address, kind, BIND_OWN_ADDRESS, diag);
}

void sockets_adopt(struct sockets *sockets, enum listener_kind kind, int fd, struct socket_set *set)
{
    struct listening *listening = xmalloc(sizeof(*listening));

    *listening = (struct listening){.id = ++sockets->last_id, .kind = kind, .fd = fd, .users = 1};
    evutil_make_socket_nonblocking(fd);
    LIST_INSERT_HEAD(&sockets->all, listening, link);
    set->at[set->count++] = listening;
}

json_t *sockets_describe(const struct listening *socket)
{
    char text[ENDPOINT_TEXT_SIZE];

    return json_pack("{ss sI ss ss* sb}", "op", "socket", "id", (json_int_t)socket->id, "kind",
                     listener_kind_name(socket->kind), "address",
                     socket->address.port ? endpoint_format(&socket->address, text) : NULL,
                     "any_port", socket->any_port);
}

struct listening sockets_read(const json_t *json, int fd)
{
    struct listening socket = {.id = (uint64_t)json_integer_value(json_object_get(json, "id")),
                               .kind = listener_kind_from_name(message_text(json, "kind")),
                               .fd = fd,
                               .any_port = json_is_true(json_object_get(json, "any_port"))};

    if (json_object_get(json, "address"))
        endpoint_parse(slice_of(message_text(json, "address")), 0, &socket.address, NULL);
    return socket;
}

void sockets_inherit(struct sockets *sockets, const struct listening *socket)
{
    struct listening *copy = memcpy(xmalloc(sizeof(*copy)), socket, sizeof(*copy));

    LIST_INSERT_HEAD(&sockets->inherited, copy, link);
}

static void claim(struct sockets *sockets, struct listening *listening, struct socket_set *set)
{
    LIST_REMOVE(listening, link);
    LIST_INSERT_HEAD(&sockets->all, listening, link);
    listening->users = 1;
    set->at[set->count++] = listening;
}

void sockets_claim(struct sockets *sockets, uint64_t id, struct socket_set *set)
{
    struct listening *listening = LIST_FIRST(&sockets->inherited);

    while (listening && listening->id != id)
        listening = LIST_NEXT(listening, link);
    if (listening)
        claim(sockets, listening, set);
}

void sockets_close_inherited(struct sockets *sockets)
{
    for (struct listening *listening = LIST_FIRST(&sockets->inherited), *next; listening;
         listening = next) {
        next = LIST_NEXT(listening, link);
        close(listening->fd);
        free(listening);
    }
    LIST_INIT(&sockets->inherited);
}

void sockets_shut_inherited(struct sockets *sockets)
{
    const struct listening *listening;

    LIST_FOREACH (listening, &sockets->inherited, link)
        if (listening->address.port)
            shutdown(listening->fd, SHUT_RD);
    sockets_close_inherited(sockets);
}

bool sockets_match(const struct listening *socket, const struct endpoint *address)
{
    struct endpoint wanted = *address;

    if (!wanted.port && socket->any_port)
        wanted.port = socket->address.port;
    return socket->address.port && endpoint_equals(&socket->address, &wanted);
}

static bool open_one(struct sockets *sockets, enum listener_kind kind, struct endpoint *address,
                     enum binding binding, struct socket_set *set, struct diag *diag)
{
    struct listening *listening;

    LIST_FOREACH (listening, &sockets->all, link)
        if (listening->kind == kind && endpoint_equals(&listening->address, address)) {
            listening->users++;
            set->at[set->count++] = listening;
            return true;
        }
    LIST_FOREACH (listening, &sockets->inherited, link)
        if (listening->kind == kind && sockets_match(listening, address)) {
            *address = listening->address;
            claim(sockets, listening, set);
            return true;
        }

    bool any_port = !address->port;
    int fd = bind_one(address, kind, binding, diag);

    if (fd < 0)
        return false;
    sockets_adopt(sockets, kind, fd, set);
    set->at[set->count - 1]->address = *address;
    set->at[set->count - 1]->any_port = any_port;
    return true;
}

bool sockets_open(struct sockets *sockets, struct ports ports[PORT_KINDS], enum binding binding,
                  struct socket_set *set, struct diag *diag)
{
    static const struct {
        enum port_kind port;
        enum listener_kind listener;
    } kinds[] = {{PORT_PROXY, LISTENER_PROXY},
                 {PORT_TRANSPARENT, LISTENER_TRANSPARENT},
                 {PORT_DNS, LISTENER_DNS_TCP},
                 {PORT_DNS, LISTENER_DNS_UDP}};

    for (size_t k = 0; k < COUNT_OF(kinds); k++)
        for (size_t i = 0; i < ports[kinds[k].port].count; i++)
            if (!open_one(sockets, kinds[k].listener, &ports[kinds[k].port].at[i], binding, set,
                          diag))
                return false;
    return true;
}

void sockets_release(struct socket_set *set)
{
    while (set->count) {
        struct listening *listening = set->at[--set->count];

        if (--listening->users)
            continue;
        LIST_REMOVE(listening, link);
        close(listening->fd);
        free(listening);
    }
}

#include "proxy/front/listeners.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>

#include "proxy/front/dns.h"
#include "proxy/front/accept.h"
#include "proxy/front/rejected_packets.h"

enum { ACCEPTS_PER_TURN = 8, REST_MS = 100 };

struct watch {
    struct acceptor *acceptor;
    uint64_t listener_id;
    struct event event;
};

struct acceptor {
    struct worker *worker;
    struct watch **watches; /* in the order of the listeners */
    size_t count;
    struct timer rest;
};

static void on_rested(struct timer *timer)
{
    struct acceptor *acceptor = CONTAINER_OF(timer, struct acceptor, rest);

    for (size_t i = 0; i < acceptor->count; i++)
        event_add(&acceptor->watches[i]->event, NULL);
}

/* Returns false when there is no more to take now. */
static bool accept_one(struct watch *watch, const struct listener *listener)
{
    struct acceptor *acceptor = watch->acceptor;
    struct sockaddr_storage storage = {0};
    socklen_t size = sizeof(storage);
    int fd =
        accept4(listener->fd, (struct sockaddr *)&storage, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (fd < 0) {
        /* Out of descriptors, say. The listener stays readable, and clients wait in its queue. */
        if (errno != EAGAIN && errno != ECONNABORTED && errno != EINTR) {
            event_del(&watch->event);
            if (!acceptor->rest.due_ms)
                timer_set(&acceptor->rest, REST_MS);
        }
        return false;
    }

    struct endpoint peer = endpoint_from_sockaddr((struct sockaddr *)&storage);

    if (listener->kind == LISTENER_DNS_TCP)
        dns_serve_connection(acceptor->worker, listener, fd, &peer);
    else
        greeting_start(acceptor->worker, listener, fd, &peer);
    return true;
}

static void on_ready(evutil_socket_t fd, short what, void *argument)
{
    struct watch *watch = argument;
    struct worker *worker = watch->acceptor->worker;
    const struct listener *listener = world_listener(worker->world, watch->listener_id);

    (void)fd;
    (void)what;
    if (listener->kind == LISTENER_DNS_UDP)
        dns_serve_datagrams(worker, listener);
    else if (listener->kind == LISTENER_PACKETS)
        packets_read(worker, listener);
    else
        for (int i = 0; i < ACCEPTS_PER_TURN && accept_one(watch, listener); i++)
            continue;
}

static struct watch *watch_new(struct acceptor *acceptor, const struct listener *listener)
{
    struct watch *watch = xcalloc(1, sizeof(*watch));

    /* Connections inherit it. */
    if (listener->kind == LISTENER_PROXY || listener->kind == LISTENER_TRANSPARENT)
        setsockopt(listener->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    watch->acceptor = acceptor;
    watch->listener_id = listener->id;
    event_assign(&watch->event, loop_base(acceptor->worker->loop), listener->fd,
                 EV_READ | EV_PERSIST, on_ready, watch);
    event_add(&watch->event, NULL);
    return watch;
}

static void watch_free(struct watch *watch)
{
    event_del(&watch->event);
    free(watch);
}

struct acceptor *acceptor_new(struct worker *worker)
{
    struct acceptor *acceptor = xcalloc(1, sizeof(*acceptor));

    acceptor->worker = worker;
    timer_init(&acceptor->rest, worker->loop, on_rested);
    return acceptor;
}

void acceptor_update(struct acceptor *acceptor)
{
    const struct world *world = acceptor->worker->world;
    struct watch **old = acceptor->watches;
    struct watch **watches = xcalloc(world->listener_count, sizeof(struct watch *));
    size_t next = 0;

    for (size_t i = 0; i < world->listener_count; i++) {
        const struct listener *listener = &world->listeners[i];

        while (next < acceptor->count && old[next]->listener_id < listener->id)
            watch_free(old[next++]);
        if (next < acceptor->count && old[next]->listener_id == listener->id)
            watches[i] = old[next++];
        else
            watches[i] = watch_new(acceptor, listener);
    }
    while (next < acceptor->count)
        watch_free(old[next++]);
    free(old);
    acceptor->watches = watches;
    acceptor->count = world->listener_count;
}

void acceptor_free(struct acceptor *acceptor)
{
    if (!acceptor)
        return;
    for (size_t i = 0; i < acceptor->count; i++)
        watch_free(acceptor->watches[i]);
    timer_stop(&acceptor->rest);
    free(acceptor->watches);
    free(acceptor);
}

#include "proxy/front/listeners.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>

#include "proxy/front/accept.h"
#include "proxy/front/dns.h"
#include "proxy/front/programs.h"
#include "proxy/front/published.h"
#include "proxy/front/rejected_packets.h"

enum { ACCEPTS_PER_TURN = 8, REST_MS = 100 };

struct listener_event {
    struct listeners *listeners;
    uint64_t listener_id;
    struct event event;
};

struct listeners {
    struct worker *worker;
    struct listener_event **watches; /* in the order of the listeners */
    size_t count;
    struct timer rest;
};

static void on_rested(struct timer *timer)
{
    struct listeners *listeners = CONTAINER_OF(timer, struct listeners, rest);

    for (size_t i = 0; i < listeners->count; i++)
        event_add(&listeners->watches[i]->event, NULL);
}

/* Returns false when there is no more to take now. */
static bool accept_one(struct listener_event *watch, const struct listener *listener)
{
    struct listeners *listeners = watch->listeners;
    struct sockaddr_storage storage = {0};
    socklen_t size = sizeof(storage);
    int fd =
        accept4(listener->fd, (struct sockaddr *)&storage, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (fd < 0) {
        /* Out of descriptors, say. The listener stays readable, and clients wait in its queue. */
        if (errno != EAGAIN && errno != ECONNABORTED && errno != EINTR) {
            event_del(&watch->event);
            if (!listeners->rest.due_ms)
                timer_set(&listeners->rest, REST_MS);
        }
        return false;
    }

    struct endpoint peer = endpoint_from_sockaddr((struct sockaddr *)&storage);

    if (listener->kind == LISTENER_DNS_TCP)
        dns_serve_connection(listeners->worker, listener, fd, &peer);
    else if (!programs_ask(listeners->worker, listener, fd, &peer))
        accept_start(listeners->worker, listener, fd, &peer, NULL);
    return true;
}

static void take_program(struct listener_event *watch, const struct listener *listener)
{
    if (!programs_take_answer(watch->listeners->worker, listener))
        event_del(&watch->event);
}

static void on_ready(evutil_socket_t fd, short what, void *argument)
{
    struct listener_event *watch = argument;
    struct worker *worker = watch->listeners->worker;
    const struct listener *listener = snapshot_listener(worker->snapshot, watch->listener_id);

    (void)fd;
    (void)what;
    if (listener->kind == LISTENER_DNS_UDP)
        dns_serve_datagrams(worker, listener);
    else if (listener->kind == LISTENER_PACKETS)
        rejected_packets_read(worker, listener);
    else if (listener->kind == LISTENER_PUBLISHED)
        published_accept(worker, listener);
    else if (listener->kind == LISTENER_PROGRAMS)
        take_program(watch, listener);
    else
        for (int i = 0; i < ACCEPTS_PER_TURN && accept_one(watch, listener); i++)
            continue;
}

static struct listener_event *watch_new(struct listeners *listeners,
                                        const struct listener *listener)
{
    struct listener_event *watch = xcalloc(1, sizeof(*watch));

    /* Connections inherit it. */
    if (listener->kind == LISTENER_PROXY || listener->kind == LISTENER_TRANSPARENT)
        setsockopt(listener->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    watch->listeners = listeners;
    watch->listener_id = listener->id;
    event_assign(&watch->event, loop_base(listeners->worker->loop), listener->fd,
                 EV_READ | EV_PERSIST, on_ready, watch);
    event_add(&watch->event, NULL);
    return watch;
}

static void watch_free(struct listener_event *watch)
{
    event_del(&watch->event);
    free(watch);
}

struct listeners *listeners_new(struct worker *worker)
{
    struct listeners *listeners = xcalloc(1, sizeof(*listeners));

    listeners->worker = worker;
    timer_init(&listeners->rest, worker->loop, on_rested);
    return listeners;
}

void listeners_update(struct listeners *listeners)
{
    const struct snapshot *snapshot = listeners->worker->snapshot;
    struct listener_event **old = listeners->watches;
    struct listener_event **watches =
        xcalloc(snapshot->listener_count, sizeof(struct listener_event *));
    size_t next = 0;

    for (size_t i = 0; i < snapshot->listener_count; i++) {
        const struct listener *listener = &snapshot->listeners[i];

        while (next < listeners->count && old[next]->listener_id < listener->id)
            watch_free(old[next++]);
        if (next < listeners->count && old[next]->listener_id == listener->id)
            watches[i] = old[next++];
        else
            watches[i] = watch_new(listeners, listener);
    }
    while (next < listeners->count)
        watch_free(old[next++]);
    free(old);
    listeners->watches = watches;
    listeners->count = snapshot->listener_count;
}

void listeners_free(struct listeners *listeners)
{
    if (!listeners)
        return;
    for (size_t i = 0; i < listeners->count; i++)
        watch_free(listeners->watches[i]);
    timer_stop(&listeners->rest);
    free(listeners->watches);
    free(listeners);
}

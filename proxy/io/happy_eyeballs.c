#include "proxy/io/happy_eyeballs.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <unistd.h>

enum { HEAD_START_MS = 200, KEEPALIVE_SECONDS = 60 };

static int retire(struct runner *runner)
{
    int fd = event_get_fd(runner->event);

    event_free(runner->event);
    runner->event = NULL;
    runner->race->running--;
    return fd;
}

void race_cancel(struct race *race)
{
    for (size_t i = 0; i < race->started; i++)
        if (race->runners[i].event)
            close(retire(&race->runners[i]));
    timer_stop(&race->timer);
}

static void on_connected(evutil_socket_t fd, short what, void *argument)
{
    struct runner *runner = argument;
    struct race *race = runner->race;
    int error = 0;
    socklen_t size = sizeof(error);

    (void)what;
    retire(runner);
    if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size) != 0 || error) {
        race->error = error ? error : errno;
        close(fd);
        timer_set(&race->timer, 0);
        return;
    }
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    /* A reply may take many minutes, which is longer than a NAT remembers a silent connection. */
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){KEEPALIVE_SECONDS}, sizeof(int));
    race_cancel(race);
    race->done(race, fd, &runner->endpoint.address);
}

static bool launch(struct runner *runner)
{
    struct race *race = runner->race;
    struct sockaddr_storage target;
    socklen_t size = endpoint_to_sockaddr(&runner->endpoint, &target);
    int fd = socket(target.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0 || (connect(fd, (struct sockaddr *)&target, size) != 0 && errno != EINPROGRESS)) {
        race->error = errno;
        if (fd >= 0)
            close(fd);
        return false;
    }
    runner->event = must(event_new(loop_base(race->loop), fd, EV_WRITE, on_connected, runner));
    event_add(runner->event, NULL);
    race->running++;
    return true;
}

static void launch_next(struct race *race)
{
    while (race->started < race->count) {
        struct runner *runner = &race->runners[race->started++];

        if (race->may_try(race, &runner->endpoint.address) && launch(runner)) {
            timer_set(&race->timer, HEAD_START_MS);
            return;
        }
    }
    if (race->running == 0)
        timer_set(&race->timer, 0);
}

static void on_timer(struct timer *timer)
{
    struct race *race = CONTAINER_OF(timer, struct race, timer);

    if (race->started < race->count)
        launch_next(race);
    else if (race->running == 0)
        race->done(race, -1, NULL);
}

void race_start(struct race *race, struct loop *loop, const struct address *addresses, size_t count,
                uint16_t port)
{
    static const int families[] = {AF_INET6, AF_INET};
    size_t next[2] = {0, 0};

    race->loop = loop;
    race->error = 0;
    race->count = race->started = race->running = 0;
    /* The families take turns, IPv6 first. */
    for (size_t turn = 0; next[0] < count || next[1] < count; turn ^= 1) {
        while (next[turn] < count && addresses[next[turn]].family != families[turn])
            next[turn]++;
        if (next[turn] < count)
            race->runners[race->count++] =
                (struct runner){race, {addresses[next[turn]++], port}, 0};
    }
    timer_init(&race->timer, loop, on_timer);
    launch_next(race);
}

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
    runner->attempts->running--;
    share_return(runner->attempts->share, RESOURCE_DESCRIPTORS, 1);
    return fd;
}

void happy_eyeballs_cancel(struct happy_eyeballs *attempts)
{
    for (size_t i = 0; i < attempts->started; i++)
        if (attempts->runners[i].event)
            close(retire(&attempts->runners[i]));
    timer_stop(&attempts->timer);
}

/* That a host refused says more than that its other addresses have no route. */
static void note_error(struct happy_eyeballs *attempts, int error)
{
    if (attempts->error != ECONNREFUSED || error == EMFILE || error == ENFILE)
        attempts->error = error;
}

static void on_connected(evutil_socket_t fd, short what, void *argument)
{
    struct runner *runner = argument;
    struct happy_eyeballs *attempts = runner->attempts;
    int error = 0;
    socklen_t size = sizeof(error);

    (void)what;
    retire(runner);
    if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size) != 0 || error) {
        note_error(attempts, error ? error : errno);
        close(fd);
        timer_set(&attempts->timer, 0);
        return;
    }
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    /* A reply may take many minutes, which is longer than a NAT remembers a silent connection. */
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){KEEPALIVE_SECONDS}, sizeof(int));
    happy_eyeballs_cancel(attempts);
    attempts->done(attempts, fd, &runner->endpoint.address);
}

static bool launch(struct runner *runner)
{
    struct happy_eyeballs *attempts = runner->attempts;
    struct sockaddr_storage target;
    socklen_t size = endpoint_to_sockaddr(&runner->endpoint, &target);

    if (!share_take(attempts->share, RESOURCE_DESCRIPTORS, 1)) {
        attempts->error = EMFILE;
        return false;
    }

    int fd = socket(target.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0 || (connect(fd, (struct sockaddr *)&target, size) != 0 && errno != EINPROGRESS)) {
        note_error(attempts, errno);
        if (fd >= 0)
            close(fd);
        share_return(attempts->share, RESOURCE_DESCRIPTORS, 1);
        return false;
    }
    runner->event = must(event_new(loop_base(attempts->loop), fd, EV_WRITE, on_connected, runner));
    event_add(runner->event, NULL);
    attempts->running++;
    return true;
}

static void launch_next(struct happy_eyeballs *attempts)
{
    while (attempts->started < attempts->count) {
        struct runner *runner = &attempts->runners[attempts->started++];

        if (attempts->may_try(attempts, &runner->endpoint.address) && launch(runner)) {
            timer_set(&attempts->timer, HEAD_START_MS);
            return;
        }
    }
    if (attempts->running == 0)
        timer_set(&attempts->timer, 0);
}

static void on_timer(struct timer *timer)
{
    struct happy_eyeballs *attempts = CONTAINER_OF(timer, struct happy_eyeballs, timer);

    if (attempts->started < attempts->count)
        launch_next(attempts);
    else if (attempts->running == 0)
        attempts->done(attempts, -1, NULL);
}

void happy_eyeballs_start(struct happy_eyeballs *attempts, struct loop *loop,
                          const struct address *addresses, size_t count, uint16_t port)
{
    static const int families[] = {AF_INET6, AF_INET};
    size_t next[2] = {0, 0};

    attempts->loop = loop;
    attempts->error = 0;
    attempts->count = attempts->started = attempts->running = 0;
    /* The families take turns, IPv6 first. */
    for (size_t turn = 0; next[0] < count || next[1] < count; turn ^= 1) {
        while (next[turn] < count && addresses[next[turn]].family != families[turn])
            next[turn]++;
        if (next[turn] < count)
            attempts->runners[attempts->count++] =
                (struct runner){attempts, {addresses[next[turn]++], port}, 0};
    }
    timer_init(&attempts->timer, loop, on_timer);
    launch_next(attempts);
}

#include "ctl/run/publisher.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/nsfs.h>
#include <linux/sockios.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/control/message.h"
#include "common/store/file.h"
#include "ctl/jail/network.h"

/* The only descriptors that a port's process keeps. */
enum { LISTENER_FD, PAIRS_FD, REPORT_FD, FD_COUNT };
enum { CONNECT_SECONDS = 10, REST_MICROSECONDS = 100 * 1000 };

int publisher_open(struct publisher *publisher, int jail_socket, struct diag *diag)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, ends) != 0) {
        diag_errno(diag, "cannot make a socket pair");
        return -1;
    }
    fcntl(ends[1], F_SETFL, O_NONBLOCK);
    *publisher = (struct publisher){.jail_socket = jail_socket, .pairs = ends[0], .open = true};
    return ends[1];
}

/* Whoever made a user namespace may enter it. Root's jail for another user has none of its own. */
static bool enter_network(int jail_socket)
{
    int network = ioctl(jail_socket, SIOCGSKNS);
    int user = network < 0 ? -1 : ioctl(network, NS_GET_USERNS);

    return user >= 0 && (setns(user, CLONE_NEWUSER) == 0 || errno == EINVAL) &&
           setns(network, CLONE_NEWNET) == 0;
}

static bool keep_only(int fds[FD_COUNT])
{
    for (int i = 0; i < FD_COUNT; i++)
        if (dup2(fds[i], i) < 0)
            return false;
    return close_range(FD_COUNT, ~0U, 0) == 0;
}

/* A server may have bound to either loopback, or to the machine's name. -1 if none answers. */
static int connect_to_command(uint16_t port)
{
    static const char *const addresses[] = {"127.0.0.1", "::1", JAIL_ADDRESS_V4};
    const struct timeval patience = {.tv_sec = CONNECT_SECONDS};

    for (size_t i = 0; i < COUNT_OF(addresses); i++) {
        struct endpoint endpoint = {.port = port};
        struct sockaddr_storage storage;

        address_parse(slice_of(addresses[i]), &endpoint.address);

        socklen_t size = endpoint_to_sockaddr(&endpoint, &storage);
        int fd = socket(storage.ss_family, SOCK_STREAM, 0);

        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
        if (connect(fd, (struct sockaddr *)&storage, size) == 0) {
            fcntl(fd, F_SETFL, O_NONBLOCK);
            return fd;
        }
        file_close(fd);
    }
    return -1;
}

/* See proxy/front/published.h for the message. */
static _Noreturn void serve(uint16_t port)
{
    for (;;) {
        int fds[] = {accept4(LISTENER_FD, NULL, NULL, SOCK_NONBLOCK), -1};

        if (fds[0] < 0) {
            usleep(REST_MICROSECONDS);
            continue;
        }
        fds[1] = connect_to_command(port);
        message_send_part(PAIRS_FD, (struct slice){(const char *)&port, sizeof port}, fds,
                          fds[1] < 0 ? 1 : 2);
        file_close(fds[0]);
        file_close(fds[1]);
    }
}

/* Signals are for the command. This process ends with `egressctl run`. */
static _Noreturn void become_port(const struct publisher *publisher, int listener, int report,
                                  uint16_t port)
{
    int fds[] = {[LISTENER_FD] = listener, [PAIRS_FD] = publisher->pairs, [REPORT_FD] = report};
    sigset_t all;

    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);

    bool ready = enter_network(publisher->jail_socket) && prctl(PR_SET_DUMPABLE, 0) == 0 &&
                 prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && keep_only(fds);
    int error = ready ? 0 : errno;

    if (write(ready ? REPORT_FD : report, &error, sizeof error) != sizeof error || !ready)
        _exit(EXIT_NO_JAIL);
    serve(port);
}

bool publisher_add(struct publisher *publisher, int listener, uint16_t port, struct diag *diag)
{
    int report[2] = {-1, -1}, error = ECHILD;
    pid_t child = -1;

    errno = EMFILE;
    if (publisher->count < PUBLISHED_PORTS_MAX && pipe2(report, O_CLOEXEC) == 0 &&
        (child = fork()) == 0)
        become_port(publisher, listener, report[1], port);
    if (child < 0)
        error = errno;
    else
        publisher->processes[publisher->count++] = child;
    file_close(listener);
    file_close(report[1]);
    if (child > 0 && TEMP_FAILURE_RETRY(read(report[0], &error, sizeof error)) < 0)
        error = errno;
    file_close(report[0]);
    errno = error;
    return error == 0 || diag_errno(diag, "cannot publish port %u", port);
}

void publisher_remove(struct publisher *publisher, pid_t process)
{
    for (size_t i = 0; i < publisher->count; i++) {
        if (publisher->processes[i] != process)
            continue;
        publisher->processes[i] = publisher->processes[--publisher->count];
        kill(process, SIGKILL);
        waitpid(process, NULL, 0);
    }
}

void publisher_close(struct publisher *publisher)
{
    while (publisher->count)
        publisher_remove(publisher, publisher->processes[0]);
    if (publisher->open)
        close(publisher->pairs);
    publisher->open = false;
}

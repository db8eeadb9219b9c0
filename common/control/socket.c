#include "common/control/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/store/file.h"

/* A daemon holds DAEMON_LOCK for life. This one covers the moments in which it holds that
 * but has no socket yet, so whoever finds that lock taken and the socket dead knows that its holder
 * is leaving. */
#define START_LOCK "start.lock"

enum { LEAVING_MS = 30000, LONGEST_NAP_US = 32000 };

static struct sockaddr_un socket_address(const struct state *state)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t room = sizeof(address.sun_path);

    if ((size_t)snprintf(address.sun_path, room, "%s/" CONTROL_SOCKET, state->path) >= room)
        snprintf(address.sun_path, room, "/proc/self/fd/%d/" CONTROL_SOCKET, state->fd);
    return address;
}

static int close_after_failure(int fd)
{
    file_close(fd);
    return -1;
}

int control_connect(const struct state *state, struct diag *diag)
{
    struct sockaddr_un address = socket_address(state);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
        return fd;
    if (errno == ECONNREFUSED)
        errno = ENOENT;
    if (errno == ENOENT)
        diag_refuse(diag, ERROR_NO_DAEMON, "no daemon is running on %s", state->path);
    else
        diag_errno(diag, "cannot connect to %s/" CONTROL_SOCKET, state->path);
    return close_after_failure(fd);
}

static int open_listener(const struct state *state, struct diag *diag)
{
    struct sockaddr_un address = socket_address(state);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    unlinkat(state->fd, CONTROL_SOCKET, 0);
    if (fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0 &&
        (geteuid() != 0 || fchownat(state->fd, CONTROL_SOCKET, state->owner, state->group,
                                    AT_SYMLINK_NOFOLLOW) == 0) &&
        listen(fd, SOMAXCONN) == 0)
        return fd;
    diag_errno(diag, "cannot listen on %s/" CONTROL_SOCKET, state->path);
    return close_after_failure(fd);
}

/* Abstract, and named after the end of the path. Two directories that share it do no harm. */
static struct sockaddr_un probe_address(const struct state *state)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strlen(state->path), room = sizeof(address.sun_path) - sizeof("@egressd:");

    snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "egressd:%s",
             state->path + (length > room ? length - room : 0));
    return address;
}

int control_open_probes(const struct state *state)
{
    struct sockaddr_un address = probe_address(state);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    return fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0 &&
                   listen(fd, SOMAXCONN) == 0
               ? fd
               : close_after_failure(fd);
}

/* Anyone can take such a name, so only root and the directory's owner are waited for. */
static bool await_displaced_daemon(const struct state *state, struct diag *diag)
{
    struct sockaddr_un address = probe_address(state);
    struct pollfd probe = {socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), POLLIN,
                           0};
    struct ucred peer;
    bool stays =
        connect(probe.fd, (struct sockaddr *)&address, sizeof(address)) == 0 &&
        getsockopt(probe.fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) == 0 &&
        (peer.uid == 0 || peer.uid == state->owner) &&
        TEMP_FAILURE_RETRY(poll(&probe, 1, LEAVING_MS)) == 0;

    file_close(probe.fd);
    if (!stays)
        return true;
    diag_set(diag, "a daemon still runs on what %s was before it was replaced; stop it",
             state->path);
    errno = ETIMEDOUT;
    return false;
}

/* flock() has no time limit of its own. */
static int take_daemon_lock(const struct state *state, struct diag *diag)
{
    int64_t deadline_ms = clock_steady_ms() + LEAVING_MS;

    for (useconds_t nap = 250;; nap = nap < LONGEST_NAP_US ? nap * 2 : nap) {
        int lock = state_lock(state, DAEMON_LOCK, false, diag);

        if (lock >= 0 || errno != EWOULDBLOCK)
            return lock;

        int connection = control_connect(state, NULL);

        if (connection >= 0) {
            diag_set(diag,
                     "a daemon is already running on %s; `egressctl status` tells which, and "
                     "whether it ends with a run",
                     state->path);
            errno = EADDRINUSE;
            return close_after_failure(connection);
        }
        if (clock_steady_ms() > deadline_ms) {
            diag_set(diag, "a daemon holds %s but does not answer; stop it", state->path);
            errno = ETIMEDOUT;
            return -1;
        }
        usleep(nap);
    }
}

int control_claim(const struct state *state, int *listener, struct diag *diag)
{
    int start = state_lock(state, START_LOCK, true, diag);
    int lock = start < 0 ? -1 : take_daemon_lock(state, diag);

    if (lock >= 0 && (!await_displaced_daemon(state, diag) ||
                      (listener && (*listener = open_listener(state, diag)) < 0)))
        lock = close_after_failure(lock);
    if (lock < 0)
        return close_after_failure(start);
    close(start);
    return lock;
}

char *control_user_name(uid_t uid)
{
    const struct passwd *user = getpwuid(uid);

    return user ? xstrdup(user->pw_name) : xasprintf("%lu", (unsigned long)uid);
}

#include "proxy/supervisor/state_watch.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "common/control/socket.h"
#include "common/store/file.h"
#include "proxy/supervisor/supervisor.h"

/* The daemon's user may be unable to search the path, which proves nothing. */
static bool is_replaced(const struct state *state, const char *name, const struct stat *held)
{
    char *path = xasprintf("%s/%s", state->path, name);
    struct stat named;
    bool replaced = stat(path, &named) == 0
                        ? named.st_dev != held->st_dev || named.st_ino != held->st_ino
                        : errno == ENOENT;

    free(path);
    return replaced;
}

bool state_watch_check(struct state_watch *watch)
{
    struct supervisor *supervisor = watch->supervisor;

    if (!is_replaced(supervisor->state, DAEMON_LOCK, &watch->lock) &&
        !is_replaced(supervisor->state, CONTROL_SOCKET, &watch->socket))
        return true;
    supervisor->failed = true;
    supervisor->clients.owns_path = false;
    diag_set(supervisor->failure,
             "stopped, because the state directory %s was replaced or removed; start egressd again",
             supervisor->state->path);
    supervisor_stop(supervisor);
    return false;
}

static void on_probed(evutil_socket_t fd, short what, void *watch)
{
    (void)what;
    if (state_watch_check(watch))
        file_close(accept4(fd, NULL, NULL, SOCK_CLOEXEC));
}

void state_watch_open(struct state_watch *watch, struct supervisor *supervisor, int probes)
{
    watch->supervisor = supervisor;
    watch->probes = probes >= 0 ? probes : control_open_probes(supervisor->state);
    fstat(supervisor->lock, &watch->lock);
    fstatat(supervisor->state->fd, CONTROL_SOCKET, &watch->socket, 0);
    if (watch->probes >= 0)
        event_assign(&watch->probed, loop_base(supervisor->loop), watch->probes,
                     EV_READ | EV_PERSIST, on_probed, watch);
}

void state_watch_start(struct state_watch *watch)
{
    if (watch->probes >= 0)
        event_add(&watch->probed, NULL);
}

void state_watch_stop(struct state_watch *watch)
{
    if (watch->probes >= 0)
        event_del(&watch->probed);
}

void state_watch_close(struct state_watch *watch)
{
    state_watch_stop(watch);
    file_close(watch->probes);
    watch->probes = -1;
}

#include "ctl/daemon/free_port.h"

#include <errno.h>
#include <sys/random.h>
#include <unistd.h>

#include "ctl/daemon/client.h"

/* Below the ephemeral ports of Linux (32768) and the node ports of Kubernetes (30000). */
enum { PICKED_PORT_FIRST = 20000, PICKED_PORT_COUNT = 10000 };

/* Returns 0, or the errno of the step that failed. */
static int try_binding(const struct endpoint *endpoint, int type)
{
    struct sockaddr_storage storage;
    socklen_t length = endpoint_to_sockaddr(endpoint, &storage);
    int fd = socket(endpoint->address.family, type | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return errno;

    int error = bind(fd, (struct sockaddr *)&storage, length) == 0 ? 0 : errno;

    close(fd);
    return error;
}

bool port_can_be_at(const struct address *address)
{
    return try_binding(&(struct endpoint){*address, 0}, SOCK_DGRAM) == 0;
}

static bool is_free(uint16_t port)
{
    const struct endpoint anywhere[] = {{{.family = AF_INET}, port}, {{.family = AF_INET6}, port}};

    for (size_t i = 0; i < COUNT_OF(anywhere); i++)
        if (try_binding(&anywhere[i], SOCK_STREAM) == EADDRINUSE ||
            try_binding(&anywhere[i], SOCK_DGRAM) == EADDRINUSE)
            return false;
    return true;
}

static void mark_ports(const struct sandbox_spec *spec, bool taken[PICKED_PORT_COUNT])
{
    for (size_t kind = 0; kind < PORT_KINDS; kind++)
        for (size_t i = 0; i < spec->ports[kind].count; i++) {
            unsigned offset = spec->ports[kind].at[i].port - (unsigned)PICKED_PORT_FIRST;

            if (offset < PICKED_PORT_COUNT)
                taken[offset] = true;
        }
}

uint16_t port_pick(const struct state *state, struct diag *diag)
{
    /* Calls go on from the last, so a command may pick several ports before it saves any. */
    static uint32_t next;
    bool taken[PICKED_PORT_COUNT] = {0};
    struct sandbox_list list = {0};
    struct sandbox_spec spec;

    /* A daemon listens on the ports of all sandboxes, so trying one tells enough. */
    if (!daemon_runs(state) && !sandbox_list(state, &list, diag))
        return 0;
    for (size_t i = 0; i < list.count; i++)
        if (sandbox_load(state, list.names[i], &spec, NULL))
            mark_ports(&spec, taken);
    sandbox_list_free(&list);
    if (!next && getrandom(&next, sizeof(next), 0) < 0)
        next = (uint32_t)getpid();
    for (size_t tries = 0; tries < PICKED_PORT_COUNT; tries++) {
        uint32_t offset = next++ % PICKED_PORT_COUNT;
        uint16_t port = (uint16_t)(PICKED_PORT_FIRST + offset);

        if (!taken[offset] && is_free(port))
            return port;
    }
    diag_set(diag, "no port from %d to %d is free", PICKED_PORT_FIRST,
             PICKED_PORT_FIRST + PICKED_PORT_COUNT - 1);
    return 0;
}

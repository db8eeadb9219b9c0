#include "ctl/daemon/free_port.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#include "ctl/daemon/client.h"

/* Below the ephemeral ports of Linux (32768) and the node ports of Kubernetes (30000). */
enum { PICKED_PORT_FIRST = 20000, PICKED_PORT_COUNT = 10000 };

/* It has a file for each removed sandbox, with a port on each line. */
#define HELD_PORTS "held-ports"
enum { HELD_FILE_MAX = 1024 * 1024 };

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

static void mark_port(unsigned long port, bool taken[PICKED_PORT_COUNT])
{
    if (port - PICKED_PORT_FIRST < PICKED_PORT_COUNT)
        taken[port - PICKED_PORT_FIRST] = true;
}

static void mark_ports(const struct sandbox_spec *spec, bool taken[PICKED_PORT_COUNT])
{
    for (size_t kind = 0; kind < PORT_KINDS; kind++)
        for (size_t i = 0; i < spec->ports[kind].count; i++)
            mark_port(spec->ports[kind].at[i].port, taken);
}

static void read_held(const struct state *state, const char *sandbox, struct buffer *lines)
{
    char *path = xasprintf(HELD_PORTS "/%s", sandbox);

    state_read(state, path, HELD_FILE_MAX, lines, NULL);
    free(path);
}

static void mark_held_ports(const struct state *state, bool taken[PICKED_PORT_COUNT])
{
    int fd = state_open_file(state, HELD_PORTS, O_RDONLY | O_DIRECTORY, NULL);
    DIR *folder = fd < 0 ? NULL : must(fdopendir(fd));
    struct buffer lines = {0};

    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (sandbox_name_check(entry->d_name, NULL))
            read_held(state, entry->d_name, &lines);
    closedir(folder);
    for (struct slice rest = slice_of(buffer_text(&lines)); rest.length;)
        mark_port(strtoul(slice_split(&rest, '\n').data, NULL, 10), taken);
    buffer_free(&lines);
}

bool ports_hold(const struct state *state, const struct sandbox_spec *spec, struct diag *diag)
{
    char *path = xasprintf(HELD_PORTS "/%s", spec->name);
    struct buffer lines = {0};

    read_held(state, spec->name, &lines);
    for (size_t kind = 0; kind < PORT_KINDS; kind++)
        for (size_t i = 0; i < spec->ports[kind].count; i++)
            buffer_printf(&lines, "%u\n", spec->ports[kind].at[i].port);

    bool held = state_write(state, path, buffer_slice(&lines), STATE_DURABLE, diag);

    buffer_free(&lines);
    free(path);
    return held;
}

void ports_let_go(const struct state *state, const char *sandbox)
{
    char *path = xasprintf(HELD_PORTS "/%s", sandbox);

    if (sandbox_name_check(sandbox, NULL))
        state_remove(state, path, NULL);
    free(path);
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
    mark_held_ports(state, taken);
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

#include "ctl/jail/host_sockets.h"

#include <fcntl.h>
#include <stdlib.h>

#include "common/store/file.h"
#include "ctl/jail/mount_table.h"

enum { SOCKET_TABLE_MAX = 64 << 20 };

static bool list_bound(struct paths *sockets, struct diag *diag)
{
    struct buffer table = {0};
    bool ok = file_read(AT_FDCWD, "/proc/net/unix", SOCKET_TABLE_MAX, &table, diag);

    for (struct slice rest = buffer_slice(&table); ok && rest.length;) {
        struct slice line = slice_split(&rest, '\n');
        const char *name = memchr(line.data, '/', line.length);

        /* Abstract names start with @, and belong to the network namespace. */
        if (name && name > line.data && name[-1] == ' ')
            paths_take(sockets, slice_dup(slice_skip(line, (size_t)(name - line.data))));
    }
    buffer_free(&table);
    return ok;
}

static bool list_mounted(struct paths *sockets, struct diag *diag)
{
    struct mount_table table;
    bool ok = mount_table_read(&table, diag);

    for (size_t i = 0; i < table.count; i++)
        if (strcmp(table.at[i].root, "/") != 0)
            paths_take(sockets, xstrdup(table.at[i].point));
    mount_table_free(&table);
    return ok;
}

/* The values look like /tmp/agent, unix:///run/docker.sock or unix:path=/tmp/bus,guid=1. */
static void list_named(struct paths *sockets)
{
    static const char *const variables[] = {
        "SSH_AUTH_SOCK", "DOCKER_HOST", "CONTAINER_HOST", "DBUS_SESSION_BUS_ADDRESS", "TMUX",
    };

    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const char *value = getenv(variables[i]);
        const char *path = value ? strchr(value, '/') : NULL;

        if (path)
            paths_take(sockets, slice_dup((struct slice){path, strcspn(path, ",;")}));
    }
}

bool sockets_list(struct paths *sockets, struct diag *diag)
{
    list_named(sockets);
    return list_bound(sockets, diag) && list_mounted(sockets, diag);
}

#include "proxy/supervisor/alerts/seen_hosts.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/store/file.h"

static void remember(struct seen_hosts *hosts, struct slice host)
{
    char *copy = slice_dup(host);

    free(table_put(&hosts->table, slice_of(copy), copy));
}

static void append_line(struct seen_hosts *hosts, struct slice text)
{
    char *line = xasprintf("%.*s\n", SLICE_ARGS(text));

    file_write_fd(hosts->fd, slice_of(line)); /* at worst, the host is announced once more */
    free(line);
}

bool seen_hosts_load(struct seen_hosts *hosts, const struct state *state, const struct alert *alert,
                     struct diag *diag)
{
    char path[ALERT_PATH_SIZE];
    struct buffer text = {0};

    *hosts =
        (struct seen_hosts){.fd = state_open_file(state, alert_hosts_path(alert, path),
                                                  O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, diag)};

    bool read =
        hosts->fd >= 0 &&
        file_read_fd(hosts->fd, path, (size_t)ALERT_HOSTS_MAX * (HOST_MAX + 8), &text, diag);
    struct slice rest = buffer_slice(&text);

    if (read && rest.length == 0)
        append_line(hosts, SLICE(ALERT_HOSTS_HEADING));
    else if (read && !slice_equals(slice_split(&rest, '\n'), SLICE(ALERT_HOSTS_HEADING)))
        read = diag_set(diag, "%s/%s is damaged or from a newer egressd; remove it", state->path,
                        path);
    while (read && rest.length && hosts->table.count < ALERT_HOSTS_MAX)
        remember(hosts, slice_split(&rest, '\n'));
    buffer_free(&text);
    return read;
}

void seen_hosts_free(struct seen_hosts *hosts)
{
    file_close(hosts->fd);
    table_free(&hosts->table, free);
}

bool seen_hosts_add(struct seen_hosts *hosts, struct slice host, bool refused)
{
    if (table_get(&hosts->table, host))
        return false;
    if (hosts->table.count < (refused ? ALERT_HOSTS_MAX / 2 : ALERT_HOSTS_MAX)) {
        remember(hosts, host);
        append_line(hosts, host);
    }
    return true;
}

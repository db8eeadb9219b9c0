#include "ctl/daemon/own_files.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "common/control/message.h"
#include "common/control/socket.h"
#include "common/store/json_file.h"
#include "ctl/daemon/client.h"

/* Only a regular file: the log may also go to a terminal or a pipe. */
static char *find_file(const struct state *state, const char *named)
{
    char *path = *named == '/' ? xstrdup(named) : path_join(state->path, named);
    struct stat status;

    if (*named && stat(path, &status) == 0 && S_ISREG(status.st_mode))
        return path;
    free(path);
    return NULL;
}

/* Rotation makes files beside it, which only a read-only folder keeps from being changed. */
static void add_log(const char *named, const char *directory, struct paths *hidden,
                    struct paths *read_only)
{
    char *log = path_resolve(named, NULL), *folder = path_parent(log ? log : named);
    char *rotated = xasprintf("%s.", path_name(log ? log : named));
    struct paths names = {0};
    struct stat status;

    paths_take(hidden, xstrdup(named));
    paths_list_folder(&names, folder);
    for (size_t i = 0; i < names.count; i++)
        if (slice_starts_with(slice_of(names.at[i]), slice_of(rotated)))
            paths_take(hidden, path_join(folder, names.at[i]));
    if (!path_below(directory, folder) && stat(folder, &status) == 0 && !(status.st_mode & S_ISVTX))
        paths_take(read_only, xstrdup(folder));
    paths_free(&names);
    free(rotated);
    free(folder);
    free(log);
}

void daemon_own_files(const struct state *state, const char *directory, struct paths *hidden,
                      struct paths *read_only)
{
    json_t *json = daemon_ask(state, json_pack("{ss}", "op", "machine"), NULL);
    const json_t *log;
    char *path;

    if (!json)
        json = json_file_load(state, SETTINGS_FILE, NULL);
    if ((path = find_file(state, message_text(json, "policy_file"))))
        paths_take(read_only, path);
    if ((path = find_file(state, message_text(json, "config"))))
        paths_take(hidden, path); /* it may have the password of a parent proxy */
    log = json_object_get(json, "log");
    path =
        find_file(state, json_is_string(log) ? json_string_value(log) : message_text(log, "file"));
    if (path)
        add_log(path, directory, hidden, read_only);
    free(path);
    json_decref(json);
}

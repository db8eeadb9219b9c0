#include "ctl/jail/protected_paths.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ctl/jail/mount_table.h"
#include "ctl/jail/run_directory.h"

enum { LINKS_MAX = 40 };

struct protection {
    struct mounts *mounts;
    const struct run_options *options;
    struct mount_table table;
    /* These paths have no links. */
    struct paths hidden, read_only, host_sockets, allowed_sockets;
    int *socket_fds; /* the allowed sockets, opened before anything covers them */
    struct diag *diag;
};

static bool command_can_change(const struct run_options *options, const char *folder)
{
    struct stat status;

    return stat(folder, &status) != 0 || status.st_uid == options->user.uid ||
           (status.st_mode & (S_IWGRP | S_IWOTH));
}

/* Pins each folder and link that leads to `path`. Otherwise the command could move one aside, and
 * plant what it likes where the next run will look. */
static bool pin_route(struct protection *p, const char *path, int links_left)
{
    char *folder = xstrdup("/");
    bool ok = links_left > 0 || diag_set(p->diag, "%s: too many symbolic links", path);

    for (struct slice rest = slice_of(path); ok && rest.length;) {
        char *name = slice_dup(slice_split(&rest, '/'));
        char *entry = path_join(folder, name);
        char link[PATH_MAX] = "";

        if (*name && strcmp(name, ".") != 0 && strcmp(name, "..") != 0 &&
            command_can_change(p->options, folder))
            ok = mounts_pin(p->mounts, folder, name, p->diag);
        if (ok && readlink(entry, link, sizeof link - 1) > 0) {
            char *target = link[0] == '/' ? xstrdup(link) : path_join(folder, link);

            ok = pin_route(p, target, links_left - 1);
            free(target);
        }
        free(folder);
        folder = realpath(entry, NULL);
        if (!folder) {
            diag_errno(p->diag, "%s", entry);
            ok = false;
        }
        free(entry);
        free(name);
    }
    free(folder);
    return ok;
}

/* Adds every place at which one of the `named` paths shows. What this process cannot reach, the
 * command cannot either. */
static bool locate(struct protection *p, const struct paths *named, struct paths *places)
{
    for (size_t i = 0; i < named->count; i++) {
        char *real = realpath(named->at[i], NULL);

        if (!real && (errno == ENOENT || errno == ENOTDIR || errno == EACCES))
            continue;
        if (!real)
            return diag_errno(p->diag, "%s", named->at[i]);
        mount_table_aliases(&p->table, real, places);
        paths_take(places, real);
    }
    return true;
}

static bool pin_routes(struct protection *p, const struct paths *paths)
{
    for (size_t i = 0; i < paths->count; i++)
        if (faccessat(AT_FDCWD, paths->at[i], F_OK, AT_EACCESS) == 0 &&
            !pin_route(p, paths->at[i], LINKS_MAX))
            return false;
    return true;
}

/* Call it while `hidden` holds the state directories alone. */
static bool open_sockets(struct protection *p)
{
    const struct paths *allowed = &p->options->allowed_sockets;

    for (size_t i = 0; i < allowed->count; i++) {
        char *real = realpath(allowed->at[i], NULL);

        if (!real)
            return diag_errno(p->diag, "--allow-socket %s", allowed->at[i]);
        paths_take(&p->allowed_sockets, real);
    }
    p->socket_fds = xcalloc(p->allowed_sockets.count + 1, sizeof *p->socket_fds);
    for (size_t i = 0; i < p->allowed_sockets.count; i++) {
        for (size_t j = 0; j < p->hidden.count; j++)
            if (path_below(p->allowed_sockets.at[i], p->hidden.at[j]))
                return diag_set(p->diag,
                                "--allow-socket %s: that would let the command change its own "
                                "rules; use egressctl from outside instead",
                                p->allowed_sockets.at[i]);
        p->socket_fds[i] = open(p->allowed_sockets.at[i], O_PATH | O_CLOEXEC);
        if (p->socket_fds[i] < 0)
            return diag_errno(p->diag, "--allow-socket %s", p->allowed_sockets.at[i]);
    }
    return true;
}

/* `cover` is about to replace `folder`, so the allowed sockets in there need mount points in it. */
static bool make_room_for_sockets(struct protection *p, const char *folder, int cover)
{
    for (size_t i = 0; i < p->allowed_sockets.count; i++) {
        const char *rest = path_below(p->allowed_sockets.at[i], folder);

        if (rest && !mounts_make_path(cover, rest, S_IFREG, p->diag))
            return false;
    }
    return true;
}

static bool hide(struct protection *p, const char *path)
{
    struct stat status;
    int cover;
    bool ok;

    if (strcmp(path, "/") == 0)
        return diag_set(p->diag, "/ cannot be hidden: the command would have nothing to run");
    if (lstat(path, &status) != 0) /* it may lie inside something that is hidden already */
        return errno == ENOENT || diag_errno(p->diag, "cannot hide %s", path);
    if (!S_ISDIR(status.st_mode))
        return mounts_cover_file(p->mounts, path, SLICE(""), p->diag);
    cover = mounts_folder(p->mounts, p->diag);
    if (cover < 0)
        return false;
    ok = make_room_for_sockets(p, path, cover) && mount_bind(cover, "", path, READ_ONLY, p->diag);
    close(cover);
    return ok;
}

static bool hide_all(struct protection *p)
{
    for (size_t i = 0; i < p->hidden.count; i++)
        if (!hide(p, p->hidden.at[i]))
            return false;
    return true;
}

static void locate_host_sockets(struct protection *p)
{
    const struct paths *candidates = &p->options->host_sockets;

    for (size_t i = 0; i < candidates->count; i++) {
        struct stat status;
        bool is_socket = stat(candidates->at[i], &status) == 0 && S_ISSOCK(status.st_mode);
        char *real = is_socket ? realpath(candidates->at[i], NULL) : NULL;

        if (real) {
            mount_table_aliases(&p->table, real, &p->host_sockets);
            paths_take(&p->host_sockets, real);
        }
    }
}

static bool cover_host_sockets(struct protection *p)
{
    for (size_t i = 0; i < p->host_sockets.count; i++) {
        const char *path = p->host_sockets.at[i];

        /* It may be hidden by now, and its server may remove it at any moment. */
        if (!paths_have(&p->allowed_sockets, path) &&
            faccessat(AT_FDCWD, path, F_OK, AT_EACCESS) == 0 &&
            !mounts_cover_file(p->mounts, path, SLICE(""), p->diag) && errno != ENOENT)
            return false;
    }
    return true;
}

static bool restore_sockets(struct protection *p)
{
    for (size_t i = 0; i < p->allowed_sockets.count; i++)
        if (!mount_bind(p->socket_fds[i], "", p->allowed_sockets.at[i], WRITABLE, p->diag))
            return false;
    return true;
}

static bool seal_all(struct protection *p)
{
    for (size_t i = 0; i < p->read_only.count; i++) {
        const char *path = p->read_only.at[i];

        if (!mount_read_only(path, p->diag) && errno != ENOENT) /* hidden as well */
            return false;
    }
    return true;
}

static void protection_free(struct protection *p)
{
    for (size_t i = 0; p->socket_fds && i < p->allowed_sockets.count; i++)
        if (p->socket_fds[i] > 0)
            close(p->socket_fds[i]);
    free(p->socket_fds);
    paths_free(&p->allowed_sockets);
    paths_free(&p->host_sockets);
    paths_free(&p->hidden);
    paths_free(&p->read_only);
    mount_table_free(&p->table);
}

bool protect_paths(struct mounts *mounts, const struct run_options *options, int run,
                   struct diag *diag)
{
    struct protection p = {.mounts = mounts, .options = options, .diag = diag};
    bool ok = mount_table_read(&p.table, diag) &&
              locate(&p, &options->state_directories, &p.hidden) && open_sockets(&p) &&
              locate(&p, &options->hidden, &p.hidden) &&
              locate(&p, &options->read_only, &p.read_only);

    locate_host_sockets(&p);
    ok = ok && pin_routes(&p, &options->state_directories) && pin_routes(&p, &options->hidden) &&
         pin_routes(&p, &options->read_only);
    ok = ok && hide_all(&p) && make_room_for_sockets(&p, RUN_DIRECTORY, run) &&
         run_directory_replace(options, run, diag);
    ok = ok && cover_host_sockets(&p) && restore_sockets(&p) && seal_all(&p);
    protection_free(&p);
    return ok;
}

#include "log/sharing.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "common/store/file.h"

enum { OPEN_FLAGS = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC };

/* What is gone, or is someone else's, is left alone. */
static bool share(const struct state *state, int folder, const char *name, gid_t group, mode_t mode)
{
    int fd = openat(folder, name, OPEN_FLAGS);
    struct stat status;
    bool shared = fd < 0 || fstat(fd, &status) != 0 ||
                  (status.st_uid != geteuid() && status.st_uid != state->owner) ||
                  (S_ISREG(status.st_mode) && status.st_nlink > 1) ||
                  (fchown(fd, (uid_t)-1, group) == 0 && fchmod(fd, mode) == 0);

    file_close(fd);
    return shared;
}

/* A file that was put there by hand has relied on the directory's mode. */
static void close_the_rest(const struct state *state)
{
    int fd = openat(state->fd, ".", OPEN_FLAGS);
    DIR *folder = fd < 0 ? NULL : must(fdopendir(fd));
    struct stat status;

    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
            strcmp(entry->d_name, "log") != 0 &&
            fstatat(fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 && (status.st_mode & 077))
            share(state, fd, entry->d_name, (gid_t)-1, status.st_mode & 0700);
    if (folder)
        closedir(folder);
}

static bool share_files(const struct log_destination *target, gid_t group)
{
    const struct log_place *place = &target->place;
    struct log_files files;
    bool shared = log_files_list(place, &files, NULL) &&
                  share(target->state, place->directory, place->name, group, 0640);

    for (size_t i = 0; shared && i < files.count; i++)
        shared = share(target->state, place->directory, files.items[i].name, group, 0640);
    log_files_free(&files);
    return shared;
}

static bool open_the_way(const struct state *state, gid_t group)
{
    int folder = openat(state->fd, "log", OPEN_FLAGS);

    close_the_rest(state);

    bool shared = share(state, folder, strchr(LOG_NOTE_FILE, '/') + 1, group, 0640) &&
                  share(state, folder, ".", group, 0750) &&
                  share(state, state->fd, ".", group, STATE_MODE_SHARED);

    file_close(folder);
    return shared;
}

bool log_share(const struct log_destination *target, const struct log_settings *settings,
               struct diag *diag)
{
    const struct state *state = target->state;
    struct stat status;

    if (fstat(state->fd, &status) != 0)
        return diag_errno(diag, "cannot look at %s", state->path);
    if (!settings->shared || target->stream) {
        if ((status.st_mode & 0777) == STATE_MODE_SHARED)
            share(state, state->fd, ".", (gid_t)-1, 0700);
        return true;
    }
    /* As in state_open(), a folder such as /tmp is not ours to change. */
    if (share_files(target, settings->group) &&
        ((status.st_mode & S_ISVTX) || open_the_way(state, settings->group)))
        return true;
    return diag_errno(diag, "\"log_group\": cannot give the log to that group%s",
                      errno == EPERM ? "; add the daemon's user to it" : "");
}

#include "common/store/state.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "common/store/file.h"

enum { DIRECTORY_FLAGS = O_RDONLY | O_DIRECTORY | O_CLOEXEC };

static char *default_path(void)
{
    const char *chosen = getenv("EGRESS_STATE"), *base = getenv("XDG_STATE_HOME");
    const char *home = getenv("HOME");

    if (chosen && *chosen)
        return xstrdup(chosen);
    if (geteuid() == 0)
        return xstrdup(STATE_SYSTEM_PATH);
    if (base && *base)
        return xasprintf("%s/egress", base);
    if (!home || !*home) {
        const struct passwd *user = getpwuid(geteuid());

        home = user ? user->pw_dir : NULL;
    }
    return home ? xasprintf("%s/.local/state/egress", home) : NULL;
}

/* A failure here shows, with its cause, when the last folder is made. */
static void make_ancestors(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        if (slash[strspn(slash, "/")] == '\0')
            break;
        *slash = '\0';
        mkdir(path, 0755);
        *slash = '/';
    }
}

static bool open_root(struct state *state, char *path, struct diag *diag)
{
    struct stat status;

    if (access(path, F_OK) != 0) {
        make_ancestors(path);
        if (mkdir(path, 0700) != 0 && errno != EEXIST)
            return diag_errno(diag, "cannot create the state directory %s", path);
    }
    state->fd = open(path, DIRECTORY_FLAGS);
    if (state->fd < 0 && errno == EACCES && access(path, X_OK) == 0)
        state->fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (state->fd < 0 || fstat(state->fd, &status) != 0 || !(state->path = realpath(path, NULL)))
        return diag_errno(diag, "cannot open the state directory %s", path);
    state->owner = status.st_uid;
    state->group = status.st_gid;
    /* A shared folder such as /tmp, or a volume that is someone else's, is not ours to close. */
    if ((status.st_mode & 077) && (status.st_mode & 0777) != STATE_MODE_SHARED &&
        !(status.st_mode & S_ISVTX) && fchmod(state->fd, 0700) != 0 && errno != EBADF &&
        errno != EPERM && errno != EROFS)
        return diag_errno(diag, "cannot make the state directory %s private", path);
    return true;
}

bool state_open(struct state *state, const char *path, struct diag *diag)
{
    char *chosen = path ? xstrdup(path) : default_path();

    *state = (struct state){.fd = -1};

    bool opened = chosen && *chosen
                      ? open_root(state, chosen, diag)
                      : diag_set(diag, "no state directory is known; name one with --state DIR");

    free(chosen);
    if (!opened)
        state_close(state);
    return opened;
}

void state_close(struct state *state)
{
    file_close(state->fd);
    free(state->path);
    *state = (struct state){.fd = -1};
}

/* Gives what root made to the directory's owner. Passes `fd` through, or closes it on failure. */
static int hand_over(const struct state *state, int fd)
{
    struct stat status;

    if (fd < 0 || state->owner == 0 || geteuid() != 0)
        return fd;
    if (fstat(fd, &status) != 0)
        goto failed;
    /* The owner could have planted a hard link to one of root's files. */
    if (!S_ISDIR(status.st_mode) && status.st_nlink > 1 && status.st_uid != state->owner) {
        errno = EMLINK;
        goto failed;
    }
    if (status.st_uid == state->owner || fchown(fd, state->owner, state->group) == 0)
        return fd;
failed:
    file_close(fd);
    return -1;
}

/* Opens the folder that holds `path`, following no link, and points `*name` at the rest. */
static int open_parent(const struct state *state, const char *path, bool create, const char **name)
{
    int folder = fcntl(state->fd, F_DUPFD_CLOEXEC, 0);

    for (const char *slash; folder >= 0 && (slash = strchr(path, '/')); path = slash + 1) {
        char *part = slice_dup((struct slice){path, (size_t)(slash - path)});
        int next = openat(folder, part, DIRECTORY_FLAGS | O_NOFOLLOW);

        if (next < 0 && errno == ENOENT && create &&
            (mkdirat(folder, part, 0700) == 0 || errno == EEXIST))
            next = hand_over(state, openat(folder, part, DIRECTORY_FLAGS | O_NOFOLLOW));
        free(part);
        file_close(folder);
        folder = next;
    }
    *name = path;
    return folder;
}

int state_open_file(const struct state *state, const char *path, int flags, struct diag *diag)
{
    const char *name;
    int fd = -1;

    /* Reading follows links: that is how Kubernetes mounts a Secret. */
    if ((flags & O_ACCMODE) == O_RDONLY && !(flags & O_CREAT)) {
        fd = openat(state->fd, path, flags | O_CLOEXEC);
    } else {
        int folder = open_parent(state, path, flags & O_CREAT, &name);

        if (folder >= 0)
            fd = hand_over(state, openat(folder, name, flags | O_CLOEXEC | O_NOFOLLOW, 0600));
        file_close(folder);
    }
    if (fd < 0)
        diag_errno(diag, "cannot open %s/%s", state->path, path);
    return fd;
}

bool state_exists(const struct state *state, const char *path)
{
    return faccessat(state->fd, path, F_OK, 0) == 0;
}

bool state_make_directory(const struct state *state, const char *path, struct diag *diag)
{
    char *inside = xasprintf("%s/.", path);
    const char *name;
    int folder = open_parent(state, inside, true, &name);

    free(inside);
    file_close(folder);
    return folder >= 0 || diag_errno(diag, "cannot create %s/%s", state->path, path);
}

bool state_read(const struct state *state, const char *path, size_t limit, struct buffer *out,
                struct diag *diag)
{
    int fd = state_open_file(state, path, O_RDONLY, diag);

    if (fd < 0)
        return false;

    char *shown = xasprintf("%s/%s", state->path, path);
    bool done = file_read_fd(fd, shown, limit, out, diag);

    free(shown);
    file_close(fd);
    return done;
}

static bool replace_file(const struct state *state, int folder, const char *name,
                         struct slice contents, bool durable)
{
    char *draft = xasprintf(".%s.%ld.new", name, (long)getpid());

    unlinkat(folder, draft, 0);

    int fd = hand_over(state, openat(folder, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    bool done = fd >= 0 && file_write_fd(fd, contents) && (!durable || fsync(fd) == 0) &&
                renameat(folder, draft, folder, name) == 0 && (!durable || fsync(folder) == 0);
    int saved = errno;

    if (!done)
        unlinkat(folder, draft, 0);
    free(draft);
    errno = saved;
    file_close(fd);
    return done;
}

bool state_write(const struct state *state, const char *path, struct slice contents,
                 enum durability durability, struct diag *diag)
{
    const char *name;
    int folder = open_parent(state, path, true, &name);
    bool done =
        folder >= 0 && replace_file(state, folder, name, contents, durability == STATE_DURABLE);

    file_close(folder);
    return done || diag_errno(diag, "cannot write %s/%s", state->path, path);
}

bool state_move(const struct state *state, const char *from, const char *to, struct diag *diag)
{
    const char *old_name, *new_name;
    int source = open_parent(state, from, false, &old_name);
    int target = source < 0 ? -1 : open_parent(state, to, true, &new_name);
    bool done = target >= 0 && renameat(source, old_name, target, new_name) == 0 &&
                fsync(target) == 0 && fsync(source) == 0;

    file_close(target);
    file_close(source);
    return done || diag_errno(diag, "cannot move %s/%s to %s", state->path, from, to);
}

char *state_make_removed_folder(const struct state *state, const char *name, struct diag *diag)
{
    time_t now = time(NULL);
    char stamp[sizeof("20300101T000000Z")] = "", *path = NULL;
    struct tm parts;

    (void)strftime(stamp, sizeof(stamp), "%Y%m%dT%H%M%SZ", gmtime_r(&now, &parts));
    for (unsigned n = 1; !path || state_exists(state, path); n++) {
        free(path);
        path = n == 1 ? xasprintf("removed/%s-%s", name, stamp)
                      : xasprintf("removed/%s-%s-%u", name, stamp, n);
    }
    if (state_make_directory(state, path, diag))
        return path;
    free(path);
    return NULL;
}

static bool remove_tree(int folder, const char *name)
{
    if (unlinkat(folder, name, 0) == 0 || errno == ENOENT)
        return true;
    if (errno != EISDIR)
        return false;

    int fd = openat(folder, name, DIRECTORY_FLAGS | O_NOFOLLOW);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    bool emptied = true;

    if (!listing) {
        file_close(fd);
        return errno == ENOENT;
    }
    for (const struct dirent *entry; emptied && (entry = readdir(listing));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            emptied = remove_tree(fd, entry->d_name);
    closedir(listing);
    return emptied && (unlinkat(folder, name, AT_REMOVEDIR) == 0 || errno == ENOENT);
}

bool state_remove(const struct state *state, const char *path, struct diag *diag)
{
    const char *name;
    int folder = open_parent(state, path, false, &name);
    bool done = folder < 0 ? errno == ENOENT : remove_tree(folder, name);

    file_close(folder);
    return done || diag_errno(diag, "cannot remove %s/%s", state->path, path);
}

int state_lock(const struct state *state, const char *path, bool wait, struct diag *diag)
{
    int fd = state_open_file(state, path, O_RDWR | O_CREAT, diag);

    while (fd >= 0 && flock(fd, wait ? LOCK_EX : LOCK_EX | LOCK_NB) != 0) {
        if (errno != EINTR) {
            diag_errno(diag, "cannot lock %s/%s", state->path, path);
            file_close(fd);
            return -1;
        }
    }
    return fd;
}

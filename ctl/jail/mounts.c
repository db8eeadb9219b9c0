#include "ctl/jail/mounts.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/store/file.h"
#include "ctl/jail/paths.h"

enum { NAME_SIZE = 24 };

bool mounts_open(struct mounts *mounts, struct diag *diag)
{
    *mounts = (struct mounts){.fd = -1};
    if (mount("egress", "/proc", "tmpfs", MS_NOSUID | MS_NODEV, "mode=0700,size=256m") != 0)
        return diag_errno(diag, "cannot mount a tmpfs");
    mounts->fd = open("/proc", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (mounts->fd < 0)
        return diag_errno(diag, "cannot open the jail's tmpfs");
    if (mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) == 0)
        return true;
    if (errno != EPERM)
        return diag_errno(diag, "cannot mount /proc");
    return diag_set(diag, "the kernel refuses a new /proc, as it does where parts of the present "
                          "one are masked. In Docker, start the container with --security-opt "
                          "systempaths=unconfined, or confine it with `egressctl firewall`");
}

static const char *new_name(struct mounts *mounts, char name[NAME_SIZE])
{
    snprintf(name, NAME_SIZE, "stage-%u", mounts->next_name++);
    return name;
}

int mounts_folder(struct mounts *mounts, struct diag *diag)
{
    char name[NAME_SIZE];
    int fd = -1;

    if (mkdirat(mounts->fd, new_name(mounts, name), 0755) == 0)
        fd = openat(mounts->fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        diag_errno(diag, "cannot make a folder on the jail's tmpfs");
    return fd;
}

bool mounts_write(int folder, const char *name, struct slice contents, struct diag *diag)
{
    int fd = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    bool ok = (fd >= 0 && file_write_fd(fd, contents)) ||
              diag_errno(diag, "cannot write %s on the jail's tmpfs", name);

    file_close(fd);
    return ok;
}

bool mounts_make_path(int folder, const char *path, mode_t type, struct diag *diag)
{
    char *part = xstrdup(path);
    int result;

    for (char *slash = strchr(part, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdirat(folder, part, 0755); /* a failure shows in the last step */
        *slash = '/';
    }
    free(part);
    result = type == S_IFDIR ? mkdirat(folder, path, 0755) : mknodat(folder, path, type | 0644, 0);
    return result == 0 || errno == EEXIST ||
           diag_errno(diag, "cannot make %s on the jail's tmpfs", path);
}

static bool seal(int folder, const char *path)
{
    struct mount_attr attributes = {.attr_set = MOUNT_ATTR_RDONLY};

    return mount_setattr(folder, path, AT_EMPTY_PATH | AT_RECURSIVE, &attributes,
                         sizeof attributes) == 0;
}

/* `extent` is AT_RECURSIVE or 0. On failure errno tells why. */
static bool graft(int from, const char *source, unsigned extent, int to, const char *target,
                  enum access access)
{
    int tree =
        open_tree(from, source, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH | extent);
    bool ok = tree >= 0 && (access == WRITABLE || seal(tree, "")) &&
              move_mount(tree, "", to, target, MOVE_MOUNT_F_EMPTY_PATH) == 0;

    file_close(tree);
    return ok;
}

static bool mount_failed(const char *path, struct diag *diag)
{
    if (errno == ENOSYS)
        return diag_set(diag, "this kernel lacks the mount calls of Linux 5.12, which `run` needs; "
                              "`egressctl firewall` works without them");
    return diag_errno(diag, "cannot mount over %s", path);
}

bool mount_bind(int from, const char *source, const char *path, enum access access,
                struct diag *diag)
{
    return graft(from, source, AT_RECURSIVE, AT_FDCWD, path, access) || mount_failed(path, diag);
}

static bool is_mount_point(const struct statx *status)
{
    return status->stx_attributes & STATX_ATTR_MOUNT_ROOT;
}

bool mount_read_only(const char *path, struct diag *diag)
{
    struct statx status;

    /* A second mount would not do for the root, as lookups start below it. */
    if (statx(AT_FDCWD, path, 0, 0, &status) == 0 && is_mount_point(&status))
        return seal(AT_FDCWD, path) || mount_failed(path, diag);
    return mount_bind(AT_FDCWD, path, path, READ_ONLY, diag);
}

bool mounts_cover_file(struct mounts *mounts, const char *path, struct slice contents,
                       struct diag *diag)
{
    char name[NAME_SIZE];

    return mounts_write(mounts->fd, new_name(mounts, name), contents, diag) &&
           mount_bind(mounts->fd, name, path, READ_ONLY, diag);
}

/* The kernel refuses to rename an entry that is a mount point anywhere in the namespace. So the
 * mount is made in a second view of `parent`, on the stage, and the view that the command has stays
 * one file system, within which rename() and link() work as before. */
static bool pin_out_of_sight(struct mounts *mounts, const char *parent, const char *name,
                             mode_t type)
{
    char view[NAME_SIZE], cap[NAME_SIZE];
    char *target = path_join(new_name(mounts, view), name);
    bool ok = mounts_make_path(mounts->fd, view, S_IFDIR, NULL) &&
              mounts_make_path(mounts->fd, new_name(mounts, cap), type, NULL) &&
              graft(AT_FDCWD, parent, 0, mounts->fd, view, WRITABLE) &&
              graft(mounts->fd, cap, 0, mounts->fd, target, WRITABLE);

    free(target);
    return ok;
}

bool mounts_pin(struct mounts *mounts, const char *parent, const char *name, struct diag *diag)
{
    char *path = path_join(parent, name);
    struct statx status;
    bool ok = statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_TYPE, &status) == 0;

    /* A folder that holds mounts of the host cannot be shown without them, so has no such view. */
    if (ok && !is_mount_point(&status))
        ok = pin_out_of_sight(mounts, parent, name, S_ISDIR(status.stx_mode) ? S_IFDIR : S_IFREG) ||
             graft(AT_FDCWD, path, AT_RECURSIVE | AT_SYMLINK_NOFOLLOW, AT_FDCWD, path, WRITABLE);
    if (!ok)
        mount_failed(path, diag);
    free(path);
    return ok;
}

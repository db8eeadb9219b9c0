#include "ctl/jail/mount_calls.h"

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
    if (mount("egress", "/proc", "tmpfs", MS_NOSUID | MS_NODEV, "mode=0700") != 0)
        return diag_errno(diag, "cannot mount a tmpfs");
    mounts->fd = open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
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

char *mounts_step_name(unsigned id)
{
    return xasprintf("step-%u", id);
}

int mounts_folder(struct mounts *mounts, const char *name)
{
    char made_up[NAME_SIZE];

    if (!name)
        name = new_name(mounts, made_up);
    if (mkdirat(mounts->fd, name, 0755) != 0)
        return -1;
    return openat(mounts->fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

bool mounts_write(int folder, const char *name, struct slice contents)
{
    int fd = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    bool ok = fd >= 0 && file_write_fd(fd, contents);

    file_close(fd);
    return ok;
}

bool mounts_make_path(int folder, const char *path, mode_t type)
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
    return result == 0 || errno == EEXIST;
}

bool mount_set_access(int folder, const char *path, enum access access)
{
    struct mount_attr seal = {.attr_set = MOUNT_ATTR_RDONLY};
    struct mount_attr unseal = {.attr_clr = MOUNT_ATTR_RDONLY};

    return mount_setattr(folder, path, AT_EMPTY_PATH | (access == READ_ONLY ? AT_RECURSIVE : 0),
                         access == READ_ONLY ? &seal : &unseal, sizeof seal) == 0;
}

static int clone_tree(int from, const char *source, unsigned flags)
{
    return open_tree(from, source,
                     OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW |
                         flags);
}

int mount_tree(int from, const char *source, enum access access)
{
    int tree = clone_tree(from, source, AT_RECURSIVE);

    if (tree < 0 || access == WRITABLE || mount_set_access(tree, "", READ_ONLY))
        return tree;
    file_close(tree);
    return -1;
}

bool mount_attach(int tree, int folder, const char *path)
{
    bool ok = tree >= 0 && move_mount(tree, "", folder, path,
                                      MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) == 0;

    file_close(tree);
    return ok;
}

bool mount_failed(const char *path, struct diag *diag)
{
    if (errno == ENOSYS)
        return diag_set(diag, "this kernel lacks the mount calls of Linux 5.12, which `run` needs; "
                              "`egressctl firewall` works without them");
    if (errno == ENOSPC)
        return diag_errno(diag, "cannot mount over %s, perhaps because of fs.mount-max", path);
    return diag_errno(diag, "cannot mount over %s", path);
}

static bool is_mount_point(const struct statx *status)
{
    return status->stx_attributes & STATX_ATTR_MOUNT_ROOT;
}

bool mount_read_only(const char *path)
{
    struct statx status;

    /* A second mount would not do for the root, as lookups start below it. */
    if (statx(AT_FDCWD, path, 0, 0, &status) == 0 && is_mount_point(&status))
        return mount_set_access(AT_FDCWD, path, READ_ONLY);
    return mount_attach(mount_tree(AT_FDCWD, path, READ_ONLY), AT_FDCWD, path);
}

int mounts_file_tree(struct mounts *mounts, struct slice contents)
{
    char name[NAME_SIZE];

    return mounts_write(mounts->fd, new_name(mounts, name), contents)
               ? mount_tree(mounts->fd, name, READ_ONLY)
               : -1;
}

int mounts_link_tree(struct mounts *mounts, const char *target)
{
    char name[NAME_SIZE];

    return symlinkat(target, mounts->fd, new_name(mounts, name)) == 0
               ? mount_tree(mounts->fd, name, READ_ONLY)
               : -1;
}

/* The kernel refuses to rename an entry that is a mount point anywhere in the namespace. So the
 * mount is made in a second view of its folder, on the stage, and the view that the command has
 * stays one file system, within which rename() and link() work as before. */
static bool pin_out_of_sight(struct mounts *mounts, const char *path, mode_t type)
{
    char view[NAME_SIZE], cap[NAME_SIZE];
    char *parent = path_parent(path), *target = path_join(new_name(mounts, view), path_name(path));
    bool ok = mounts_make_path(mounts->fd, view, S_IFDIR) &&
              mounts_make_path(mounts->fd, new_name(mounts, cap), type) &&
              mount_attach(clone_tree(AT_FDCWD, parent, 0), mounts->fd, view) &&
              mount_attach(clone_tree(mounts->fd, cap, 0), mounts->fd, target);

    free(parent);
    free(target);
    return ok;
}

bool mounts_pin(struct mounts *mounts, const char *path)
{
    struct statx status;

    if (statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_TYPE, &status) != 0)
        return false;
    /* A folder that holds mounts of the host cannot be shown without them, so has no such view. */
    return is_mount_point(&status) ||
           pin_out_of_sight(mounts, path, S_ISDIR(status.stx_mode) ? S_IFDIR : S_IFREG) ||
           mount_attach(mount_tree(AT_FDCWD, path, WRITABLE), AT_FDCWD, path);
}

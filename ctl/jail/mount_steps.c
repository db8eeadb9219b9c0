#include "ctl/jail/mount_steps.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "common/store/file.h"
#include "ctl/jail/set_aside.h"

struct builder {
    struct mounts *mounts;
    const struct mount_plan *plan;
    const struct identity *user;
    int *trees; /* what each step is to mount, or -1 */
    struct diag *diag;
};

static char *text_of(const struct mount_step *step)
{
    return slice_dup(buffer_slice(&step->text));
}

static int stage_folder(const struct builder *b, const struct mount_step *step)
{
    char *name = mounts_step_name(step->id);
    int folder = mounts_folder(b->mounts, name);

    free(name);
    return folder;
}

static bool give_to_user(const struct builder *b, int folder, const char *name)
{
    return !b->user->switched || fchownat(folder, name, b->user->uid, b->user->gid,
                                          AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW) == 0;
}

/* Closes `folder`. */
static int tree_of_folder(int folder, enum access access)
{
    int tree = folder < 0 ? -1 : mount_tree(folder, "", access);

    file_close(folder);
    return tree;
}

static int scratch_tree(const struct builder *b, const struct mount_step *step)
{
    int folder = stage_folder(b, step);

    if (folder >= 0 && (fchmod(folder, step->permissions) != 0 || !give_to_user(b, folder, ""))) {
        file_close(folder);
        return -1;
    }
    return tree_of_folder(folder, WRITABLE);
}

static bool explain_overlay(const struct builder *b, const char *path)
{
    const char *cause = errno == ENODEV    ? "this kernel has no overlay file system"
                        : errno == ENOTSUP ? "tmpfs has no extended attributes before Linux 6.6"
                        : errno == EINVAL  ? "it has a mount inside it, or its file system takes "
                                             "no overlay"
                                           : strerror(errno);

    return diag_set(b->diag, "--ephemeral cannot keep writes from %s: %s", path, cause);
}

/* The tree of an overlay on `source`, whose changes go to the step's folder. */
static int overlay_tree(const struct builder *b, const struct mount_step *step, const char *source)
{
    int lower = open(source, O_PATH | O_DIRECTORY | O_CLOEXEC), upper = stage_folder(b, step);
    int work = mounts_folder(b->mounts, NULL), point = mounts_folder(b->mounts, NULL), tree = -1;
    char *options = xasprintf("lowerdir=/proc/self/fd/%d,upperdir=/proc/self/fd/%d,"
                              "workdir=/proc/self/fd/%d,userxattr",
                              lower, upper, work);
    char *place = xasprintf("/proc/self/fd/%d/merged", point);
    struct stat status;

    /* Without the attributes, a folder that was removed could not be made again. */
    if (fstat(lower, &status) == 0 && fchmod(upper, status.st_mode & 07777) == 0 &&
        give_to_user(b, upper, "") && fsetxattr(point, "user.probe", "", 0, 0) == 0 &&
        mkdir(place, 0700) == 0 && mount("egress", place, "overlay", 0, options) == 0)
        tree = mount_tree(point, "merged", WRITABLE);
    if (tree < 0)
        explain_overlay(b, step->path);
    file_close(lower);
    file_close(upper);
    file_close(work);
    file_close(point);
    free(options);
    free(place);
    return tree;
}

/* The trees that must be taken before any guard is in place. */
static bool take_unguarded_tree(struct builder *b, const struct mount_step *step, int *tree)
{
    char *source = step->text.data ? text_of(step) : NULL;
    bool ok = true;

    if (step->kind == MOUNT_OVERLAY || step->kind == MOUNT_HOME_OVERLAY)
        ok = (*tree = overlay_tree(b, step, source ? source : step->path)) >= 0;
    else if (step->kind == MOUNT_WRITABLE || step->kind == MOUNT_SOCKET || step->kind == MOUNT_HOME)
        ok = (*tree = mount_tree(AT_FDCWD, source ? source : step->path, WRITABLE)) >= 0 ||
             mount_failed(step->path, b->diag);
    free(source);
    return ok;
}

/* An allowed socket inside the folder needs a place to be mounted. */
static int hiding_tree(const struct builder *b, const char *path)
{
    mode_t type = path_type(path);
    int cover;

    if (type != S_IFDIR)
        return type ? mounts_file_tree(b->mounts, SLICE("")) : -1;
    cover = mounts_folder(b->mounts, NULL);
    for (size_t i = 0; cover >= 0 && i < b->plan->count; i++) {
        const char *rest = path_below(b->plan->steps[i].path, path);

        if (rest && b->plan->steps[i].kind == MOUNT_SOCKET)
            mounts_make_path(cover, rest, S_IFREG);
    }
    return tree_of_folder(cover, READ_ONLY);
}

/* All but the stage, and the files of the command's own processes. */
static bool seal_root(const struct builder *b)
{
    return (mount_set_access(AT_FDCWD, "/", READ_ONLY) &&
            mount_set_access(AT_FDCWD, "/proc", WRITABLE) &&
            mount_set_access(b->mounts->fd, "", WRITABLE)) ||
           mount_failed("/", b->diag);
}

static bool place_guard(struct builder *b, const struct mount_step *step, int *tree)
{
    char *target;
    bool ok;

    switch (step->kind) {
    case MOUNT_WRITABLE:
    case MOUNT_OVERLAY:
        ok = mount_attach(*tree, AT_FDCWD, step->path);
        *tree = -1;
        break;
    case MOUNT_READ_ONLY:
        ok = strcmp(step->path, "/") == 0 ? seal_root(b) : mount_read_only(step->path);
        break;
    case MOUNT_PIN:
        ok = mounts_pin(b->mounts, step->path);
        break;
    case MOUNT_REDIRECT:
        target = text_of(step);
        ok = mount_attach(mounts_link_tree(b->mounts, target), AT_FDCWD, step->path);
        free(target);
        break;
    case MOUNT_HIDE:
        ok = mount_attach(hiding_tree(b, step->path), AT_FDCWD, step->path);
        break;
    default:
        return true;
    }
    /* It may lie in what is hidden already, and a server may remove its socket at any moment. */
    return ok || errno == ENOENT || mount_failed(step->path, b->diag);
}

static bool take_guarded_tree(struct builder *b, const struct mount_step *step, int *tree)
{
    switch (step->kind) {
    case MOUNT_EMPTY: /* it is sealed when all is in it */
        *tree = tree_of_folder(stage_folder(b, step), WRITABLE);
        break;
    case MOUNT_SCRATCH:
        *tree = scratch_tree(b, step);
        break;
    case MOUNT_SHOW:
    case MOUNT_SHOW_WRITABLE:
        *tree = mount_tree(AT_FDCWD, step->path, step->kind == MOUNT_SHOW ? READ_ONLY : WRITABLE);
        if (*tree < 0 && errno == ENOENT) /* a guard hides it */
            return true;
        break;
    case MOUNT_FILE:
        *tree = mounts_file_tree(b->mounts, buffer_slice(&step->text));
        break;
    default:
        return true;
    }
    return *tree >= 0 || mount_failed(step->path, b->diag);
}

/* Opens the folder or file `name`, which is made if need be. A kept home may have something else
 * there, such as a link that an earlier command left to lead this one astray. */
static int open_mount_point(const struct builder *b, int folder, const char *name, bool is_folder)
{
    struct stat status;
    bool exists = fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0;

    if (exists && (S_ISDIR(status.st_mode) != is_folder || S_ISLNK(status.st_mode))) {
        if (!set_aside_entry(folder, name, NULL))
            return -1;
        exists = false;
    }
    if (!exists && (!mounts_make_path(folder, name, is_folder ? S_IFDIR : S_IFREG) ||
                    !give_to_user(b, folder, name)))
        return -1;
    return openat(folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC | (is_folder ? O_DIRECTORY : 0));
}

static int open_parent(const struct builder *b, const char *path)
{
    int folder = open("/", O_PATH | O_CLOEXEC);
    struct slice rest = slice_of(path + 1);

    while (folder >= 0 && memchr(rest.data, '/', rest.length)) {
        char *name = slice_dup(slice_split(&rest, '/'));
        int next = open_mount_point(b, folder, name, true);

        file_close(folder);
        folder = next;
        free(name);
    }
    return folder;
}

static bool place_link(int folder, const char *name, const char *target)
{
    struct stat status;

    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        !(S_ISLNK(status.st_mode) ? unlinkat(folder, name, 0) == 0
                                  : set_aside_entry(folder, name, NULL)))
        return errno == EROFS || errno == ENOENT; /* a guard hides it, or another run was first */
    return symlinkat(target, folder, name) == 0 || errno == EEXIST || errno == EROFS;
}

static bool place_tree(const struct builder *b, int folder, const char *name, int tree)
{
    struct stat status;
    int point =
        fstat(tree, &status) == 0 ? open_mount_point(b, folder, name, S_ISDIR(status.st_mode)) : -1;
    bool ok = point >= 0 && mount_attach(dup(tree), point, "");

    file_close(point);
    return ok;
}

static bool place_in_layout(struct builder *b, const struct mount_step *step, int *tree)
{
    const char *name = path_name(step->path);
    bool has_no_tree =
        step->kind == MOUNT_LINK || step->kind == MOUNT_COPY || step->kind == MOUNT_TERMINALS;
    int folder;
    bool ok;

    if (!mount_is_layout(step->kind) || (*tree < 0 && !has_no_tree))
        return true;
    if ((folder = open_parent(b, step->path)) < 0)
        return mount_failed(step->path, b->diag);
    if (step->kind == MOUNT_LINK) {
        char *target = text_of(step);

        ok = place_link(folder, name, target);
        free(target);
    } else if (step->kind == MOUNT_COPY) {
        ok = mounts_write(folder, name, buffer_slice(&step->text)) && give_to_user(b, folder, name);
    } else if (step->kind == MOUNT_TERMINALS) {
        ok = mounts_make_path(folder, name, S_IFDIR) &&
             mount("devpts", step->path, "devpts", MS_NOSUID | MS_NOEXEC,
                   "ptmxmode=0666,mode=0620") == 0;
    } else {
        ok = place_tree(b, folder, name, *tree);
    }
    file_close(folder);
    return ok || mount_failed(step->path, b->diag);
}

static bool finish(struct builder *b, const struct mount_step *step, int *tree)
{
    struct mount_attr seal = {.attr_set = MOUNT_ATTR_RDONLY};
    bool ok = step->kind != MOUNT_EMPTY ||
              mount_setattr(*tree, "", AT_EMPTY_PATH, &seal, sizeof seal) == 0;

    file_close(*tree);
    *tree = -1;
    return ok || mount_failed(step->path, b->diag);
}

static bool for_each_step(struct builder *b,
                          bool (*act)(struct builder *, const struct mount_step *, int *tree))
{
    for (size_t i = 0; i < b->plan->count; i++)
        if (!act(b, &b->plan->steps[i], &b->trees[i]))
            return false;
    return true;
}

bool mount_steps_take(struct mounts *mounts, const struct mount_plan *plan,
                      const struct identity *user, struct diag *diag)
{
    struct builder b = {mounts, plan, user, xcalloc(plan->count + 1, sizeof *b.trees), diag};
    bool ok;

    for (size_t i = 0; i < plan->count; i++)
        b.trees[i] = -1;
    ok = for_each_step(&b, take_unguarded_tree) && for_each_step(&b, place_guard) &&
         for_each_step(&b, take_guarded_tree) && (!plan->sealed || seal_root(&b)) &&
         for_each_step(&b, place_in_layout) && for_each_step(&b, finish);
    free(b.trees);
    return ok;
}

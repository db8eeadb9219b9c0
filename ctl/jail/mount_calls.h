/* The means of changing what the jail sees. The stage is a tmpfs that no path leads to: files and
 * folders are made up on it, and then mounted where they are to appear. A tree is a descriptor of
 * mounts that are not attached anywhere yet. Functions without a `diag` leave the cause in errno.
 */
#pragma once

#include <sys/types.h>

#include "common/diag.h"
#include "common/slice.h"

struct mounts {
    int fd;
    unsigned next_name;
};

enum access { READ_ONLY, WRITABLE };

/* Mounts the stage, and over it the /proc of this process's pid namespace. */
bool mounts_open(struct mounts *mounts, struct diag *diag);

/* The name on the stage of what the step with this id writes to. The caller frees it. */
char *mounts_step_name(unsigned id);

/* A new empty folder, or -1. The descriptor can write to it, however it is later mounted. `name`
 * may be NULL. */
int mounts_folder(struct mounts *mounts, const char *name);

/* The tree of a new read-only file with these contents, or of a symbolic link; or -1. */
int mounts_file_tree(struct mounts *mounts, struct slice contents);
int mounts_link_tree(struct mounts *mounts, const char *target);

/* Keeps `path` from being renamed or removed inside the jail. */
bool mounts_pin(struct mounts *mounts, const char *path);

/* Creates a file, readable by all, in a folder of the stage. */
bool mounts_write(int folder, const char *name, struct slice contents);

/* Creates `path` in a folder of the stage, with its parents, as an empty S_IFDIR or S_IFREG. */
bool mounts_make_path(int folder, const char *path, mode_t type);

/* The tree of `source` (relative to `from`; "" for `from` itself) and the mounts inside it, or -1.
 * WRITABLE leaves the access as it is. */
int mount_tree(int from, const char *source, enum access access);

/* A symbolic link at `path` is covered, not followed. Fails if `tree` is -1, and closes it. */
bool mount_attach(int tree, int folder, const char *path);

/* Changes the mount at `path` (relative to `folder`, or ""). READ_ONLY reaches those inside it. */
bool mount_set_access(int folder, const char *path, enum access access);

/* Makes `path`, which has no links, and all inside it read-only. */
bool mount_read_only(const char *path);

/* Says why a call above failed at `path`. Returns false. */
bool mount_failed(const char *path, struct diag *diag);

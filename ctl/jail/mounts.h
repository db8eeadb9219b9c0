/* The means of changing what the jail sees. The stage is a tmpfs that no path leads to: files and
 * folders are made up on it, and then mounted where they are to appear. */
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

/* A new empty folder, or -1. The descriptor can write to it, however it is later mounted. */
int mounts_folder(struct mounts *mounts, struct diag *diag);

/* Shows a read-only file with these contents at `path`. */
bool mounts_cover_file(struct mounts *mounts, const char *path, struct slice contents,
                       struct diag *diag);

/* Keeps `name` in the folder `parent` from being renamed or removed inside the jail. */
bool mounts_pin(struct mounts *mounts, const char *parent, const char *name, struct diag *diag);

/* Creates a file, readable by all, in a folder of the stage. */
bool mounts_write(int folder, const char *name, struct slice contents, struct diag *diag);

/* Creates `path` in a folder of the stage, with its parents, as an empty S_IFDIR or S_IFREG. */
bool mounts_make_path(int folder, const char *path, mode_t type, struct diag *diag);

/* Shows `source` (relative to `from`; "" for `from` itself), and the mounts inside it, at `path`.
 * A symbolic link at `path` is covered, not followed. WRITABLE leaves the access as it is. */
bool mount_bind(int from, const char *source, const char *path, enum access access,
                struct diag *diag);

/* Makes `path`, which has no links, and all inside it read-only. */
bool mount_read_only(const char *path, struct diag *diag);

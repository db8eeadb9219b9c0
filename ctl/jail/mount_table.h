/* The mounts that this process sees. */
#pragma once

#include <stdint.h>

#include "common/diag.h"
#include "ctl/jail/paths.h"

struct mounted {
    uint64_t id;
    char *device;
    char *root; /* the part of the device's file system that is mounted */
    char *point;
};

struct mount_table {
    struct mounted *at;
    size_t count;
};

/* Call mount_table_free() even if it fails. */
bool mount_table_read(struct mount_table *table, struct diag *diag);
void mount_table_free(struct mount_table *table);

/* False if another mount covers this one. */
bool mount_table_shows(const struct mount_table *table, const struct mounted *mount);

/* Adds the other paths at which bind mounts show `path`, or a part of it. `path` has no links. */
void mount_table_aliases(const struct mount_table *table, const char *path, struct paths *aliases);

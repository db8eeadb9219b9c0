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

struct mounttable {
    struct mounted *at;
    size_t count;
};

/* Call mounttable_free() even if it fails. */
bool mounttable_read(struct mounttable *table, struct diag *diag);
void mounttable_free(struct mounttable *table);

/* Adds the other paths at which bind mounts show `path`, or a part of it. `path` has no links. */
void mounttable_aliases(const struct mounttable *table, const char *path, struct paths *aliases);

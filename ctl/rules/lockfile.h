/* Reads the lock files of package managers. Only what comes from a registry counts: entries for
 * git, folders and URLs are passed over. */
#pragma once

#include "api/package.h"

enum { LOCKFILE_INCLUDED_MAX = 64 };

/* What one file, and those that it includes, lock. */
struct lockfile {
    const char *path;
    const struct package_registry *registry; /* set by reading it */
    json_t *locked;                          /* an object, whose keys are NAME@VERSION */
    /* Reads a file that requirements.txt names. If it is NULL, none may be. */
    bool (*include)(struct lockfile *lock, struct slice name, struct diag *diag);
    unsigned included;
};

/* Takes the file's bytes. Its format is told by the name in its path. */
bool lockfile_parse(struct lockfile *lock, struct slice bytes, struct diag *diag);

/* Reads the file into `locks`, an object with {"lockfiles": [...], "locked": {...}} for each API.
 * The diagnostic starts with the path. */
bool lockfile_load(const char *path, json_t *locks, struct diag *diag);
/* Gives the JSON of a registry's rule the part of `locks` that is for its API, or fails if there is
 * none. */
bool lockfile_bind(const json_t *locks, json_t *rule, struct diag *diag);

/* For the readers of formats, which take decoded text. */
bool lockfile_add(struct lockfile *lock, struct slice name, struct slice version,
                  struct diag *diag);
bool lockfile_read_npm(struct lockfile *lock, struct slice text, struct diag *diag);
bool lockfile_read_pnpm(struct lockfile *lock, struct slice text, struct diag *diag);
bool lockfile_read_yarn(struct lockfile *lock, struct slice text, struct diag *diag);
bool lockfile_read_requirements(struct lockfile *lock, struct slice text, struct diag *diag);
/* Those of uv, Poetry and Cargo, and pylock.toml. */
bool lockfile_read_toml(struct lockfile *lock, struct slice text, struct diag *diag);

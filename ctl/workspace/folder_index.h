/* Walks the folders of a tree without reading those that have not changed since the last walk: the
 * kernel moves a folder's ctime whenever an entry comes or goes, and nobody can move it back. So a
 * walk costs one stat() for each folder, however many files they hold. */
#pragma once

#include "common/buffer.h"
#include "ctl/jail/paths.h"

/* What the last walk found, in a form that can be stored. Any other text is an empty index. */
struct folder_index {
    struct buffer text;
    bool changed; /* by a walk */
};

struct folder_walk {
    const struct paths *roots, *skipped;
    /* The files that matter; all folders do. An index made for another `version` is not used. */
    bool (*wants)(const char *name);
    const char *version;
    /* Comes for a folder before those in it. See folder_next_entry(). */
    void (*visit)(void *context, const char *folder, struct slice entries);
    void *context;
    struct paths *unreadable; /* gets the folders that could not be listed */
};

void folder_index_walk(struct folder_index *index, const struct folder_walk *walk);

/* Takes the first name from `entries`, or returns NULL. */
const char *folder_next_entry(struct slice *entries, bool *is_folder);

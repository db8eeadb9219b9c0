/* Walks the folders of a tree without reading those that have not changed since the last walk. The
 * kernel moves a folder's ctime whenever an entry comes or goes, and nobody can move it back, so a
 * walk costs one stat() for each folder. With a watch, it looks only where that has noted a change.
 */
#pragma once

#include "ctl/jail/paths.h"
#include "ctl/workspace/folder_records.h"

/* What the last walk found, in a form that can be stored. Any other text is an empty index. */
struct folder_index {
    struct slice text;
    struct buffer new_text; /* holds it, once a walk has changed it */

    int watch; /* borrowed, from folder_watch_open(); or -1 */
    /* Ties the watch to the text that has taken in all its earlier notes. It is 0 for a new watch,
     * and a walk may change it. */
    uint64_t token;
};

struct folder_walk {
    const struct paths *roots, *skipped;
    /* The files that matter; all folders do. An index made for another `version` is not used. */
    bool (*wants)(const char *name);
    const char *version;
    /* Comes for a folder before those in it; see folder_entry_read(). Once it returns false, it is
     * not called for that folder again until the entries change. */
    bool (*visit)(void *context, const char *folder, struct slice entries);
    void *context;
    struct paths *unreadable; /* gets the folders that could not be listed */
};

void folder_index_walk(struct folder_index *index, const struct folder_walk *walk);

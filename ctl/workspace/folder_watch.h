/* Has the kernel note in which folders entries come and go. A watch is a fanotify group: it needs
 * no privilege, takes nothing from the inotify watches that editors and dev servers use, and keeps
 * its notes for as long as any process holds the descriptor. */
#pragma once

#include <stdint.h>

#include "ctl/jail/paths.h"

/* -1 where the system gives none. */
int folder_watch_open(void);

/* False if a change below these could go unnoted: on a network file system, or by a mount. */
bool folder_watch_suits(const struct paths *roots);

/* Each returns the folder's key, or 0 if it is not watched. An unmount ends the watching without a
 * note. */
uint64_t folder_watch_add(int watch, int folder);
uint64_t folder_watch_find(int watch, const char *path);

/* A zeroed one is empty. */
struct folder_changes {
    uint64_t *keys; /* in order, each once */
    size_t count;
    bool is_partial; /* notes were lost, or a folder has moved with all that is below it */
};

/* Takes all notes. Those of a file count only if its name is wanted. The caller frees the keys. */
struct folder_changes folder_watch_read(int watch, bool (*wants)(const char *name));
bool folder_changes_have(const struct folder_changes *changes, uint64_t key);

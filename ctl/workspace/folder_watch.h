/* Has the kernel note in which folders entries come and go. A watch is a fanotify group: it needs
 * no privilege, takes nothing from the inotify watches that editors and dev servers use, and keeps
 * its notes for as long as any process holds the descriptor. */
#pragma once

#include <stdint.h>

#include "ctl/jail/paths.h"

/* -1 where the system gives none. */
int folder_watch_open(void);

/* False for a file system that may change without this kernel's knowing, such as a network's. */
bool folder_watch_suits(const char *path);

void folder_watch_clear(int watch);

/* Returns the key of the open `folder`, or 0 if it cannot be watched. */
uint64_t folder_watch_add(int watch, int folder);

/* Watches the roots themselves, and returns a hash of their paths and keys. It is 0 if a change
 * below them could go unnoted, as with a mount there. An unmount ends the watching without a note,
 * so it also tells if they `were_watched` until now. */
uint64_t folder_watch_add_roots(int watch, const struct paths *roots, bool *were_watched);

/* A zeroed one is empty. */
struct folder_changes {
    uint64_t *keys; /* in order, each once */
    size_t count;
    bool is_partial; /* notes were lost, or a folder has moved with all that is below it */
};

/* Takes all notes. Those of a file count only if its name is wanted. The caller frees the keys. */
struct folder_changes folder_watch_read(int watch, bool (*wants)(const char *name));
bool folder_changes_have(const struct folder_changes *changes, uint64_t key);

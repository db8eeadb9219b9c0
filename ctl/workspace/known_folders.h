/* The folders of the last walk, and which of them need not be read again. */
#pragma once

#include <sys/stat.h>

#include "common/table.h"
#include "ctl/workspace/folder_records.h"
#include "ctl/workspace/folder_watch.h"

struct known_folder {
    struct folder_record record;
    bool is_unchanged;
};

/* A zeroed one is empty. It points into the text that it was read from. */
struct known_folders {
    struct known_folder *at;
    size_t count, next;
    struct table by_path; /* made when it is first needed */
};

void known_folders_read(struct known_folders *known, struct slice records);
void known_folders_free(struct known_folders *known);

/* Checks those below `root_path`, which is open as `root`. If they `must_be_watched`, one that is
 * not counts as changed. */
void known_folders_check_by_stat(struct known_folders *known, int root, const char *root_path,
                                 bool must_be_watched);
/* False if the notes do not tell all, and then each root must be checked by stat. */
bool known_folders_check_by_notes(struct known_folders *known,
                                  const struct folder_changes *changes);

/* NULL if there is none. It is quickest in the order of the last walk. */
const struct known_folder *known_folders_find(struct known_folders *known, struct slice path);

static inline uint64_t folder_changed_ns(const struct statx *status)
{
    return (uint64_t)status->stx_ctime.tv_sec * 1000000000 + status->stx_ctime.tv_nsec;
}

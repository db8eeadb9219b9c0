/* Finds the files of a workspace that the host would later run, or take commands from, without
 * being asked: git's hooks and settings, editors' tasks, agents' hooks, .envrc. */
#pragma once

#include "common/table.h"
#include "ctl/workspace/folder_index.h"

enum autorun_kind {
    AUTORUN_PLAIN,       /* a file, a link or a whole folder */
    AUTORUN_GIT_HOOKS,   /* a folder, whose samples do not count */
    AUTORUN_GIT_CONFIG,  /* of which some settings may change */
    AUTORUN_GIT_POINTER, /* a .git or commondir file, which says where hooks and settings are */
};

struct autorun_file {
    enum autorun_kind kind;
    char *path;
    mode_t mode; /* 0 if a setting names it and it does not exist */
    uint64_t inode;
    int64_t born_ns;
    struct buffer contents; /* or a link's target */
    bool has_contents;      /* not a folder, nor too large */
    bool guarded;           /* by a mount. The rest are only checked at the end */
    size_t number;
};

/* Where to look. The paths have no links. */
struct autorun_scope {
    struct paths roots;   /* the workspace; then its repository, if that lies elsewhere */
    struct paths skipped; /* hidden from the command, or opened to it by --writable */
    const char *home;     /* or NULL */
};

/* Owns its members. A zeroed one is empty. */
struct autorun_survey {
    const struct autorun_scope *scope; /* borrowed */
    struct autorun_file **files;       /* a folder's come before those of the folders in it */
    size_t count;
    struct table by_path, git_folders;
    struct paths unreadable;
};

/* Finds them by their names. */
void autorun_survey(struct autorun_survey *survey, const struct autorun_scope *scope,
                    struct folder_index *index);

/* Adds `path` if it is in scope, and exists or is wanted `if_absent`. */
void autorun_add(struct autorun_survey *survey, enum autorun_kind kind, const char *path,
                 bool if_absent);

void autorun_survey_free(struct autorun_survey *survey);

/* What is at `path` now. The caller frees it. */
struct autorun_file *autorun_file_read(enum autorun_kind kind, const char *path);
void autorun_file_free(struct autorun_file *file);

bool autorun_is_sample_hook(const char *name);

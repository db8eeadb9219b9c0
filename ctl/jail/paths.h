/* Absolute paths, and sets of them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* Owns its paths. A zeroed one is empty. */
struct paths {
    char **at;
    size_t count;
};

bool paths_have(const struct paths *paths, const char *path);
/* Takes over `path`, and drops it if the set has it already. */
void paths_take(struct paths *paths, char *path);
void paths_free(struct paths *paths);
/* The first of the set that is `path` or a folder above it, or NULL. */
const char *paths_holding(const struct paths *paths, const char *path);
/* Adds the names in `folder`, but for . and .., in alphabetical order. */
void paths_list_folder(struct paths *names, const char *folder);

/* The caller frees the result. `rest` is relative, and may be empty. */
char *path_join(const char *folder, const char *rest);

/* What follows `folder` in `path`, without a leading slash: "" if they are the same, NULL if `path`
 * is not inside it. This compares text, and follows no links. */
const char *path_below(const char *path, const char *folder);

/* What precedes the last slash, which the caller frees; and what follows it. */
char *path_parent(const char *path);
const char *path_name(const char *path);

/* The S_IFMT bits, of a link itself and not its target; 0 if nothing can be found there. */
mode_t path_type(const char *path);

/* The target of a symbolic link, which the caller frees; NULL for anything else. */
char *path_read_link(const char *path);

/* As realpath(), but the path need not exist. Adds each symbolic link on the way to `links`, if
 * given. NULL if they form a loop. */
char *path_resolve(const char *path, struct paths *links);
/* Whether it, or a link on its way, lies in one of `folders`. True for a loop, too. */
bool path_leads_through(const char *path, const struct paths *folders);

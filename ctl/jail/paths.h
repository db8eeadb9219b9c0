/* Absolute paths, and sets of them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Owns its paths. A zeroed one is empty. */
struct paths {
    char **at;
    size_t count;
};

bool paths_have(const struct paths *paths, const char *path);
/* Takes over `path`, and drops it if the set has it already. */
void paths_take(struct paths *paths, char *path);
void paths_free(struct paths *paths);

/* The caller frees the result. `rest` is relative, and may be empty. */
char *path_join(const char *folder, const char *rest);

/* What follows `folder` in `path`, without a leading slash: "" if they are the same, NULL if `path`
 * is not inside it. This compares text, and follows no links. */
const char *path_below(const char *path, const char *folder);

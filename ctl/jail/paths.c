#include "ctl/jail/paths.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"

bool paths_have(const struct paths *paths, const char *path)
{
    for (size_t i = 0; i < paths->count; i++)
        if (strcmp(paths->at[i], path) == 0)
            return true;
    return false;
}

void paths_take(struct paths *paths, char *path)
{
    if (paths_have(paths, path)) {
        free(path);
        return;
    }
    paths->at = xreallocarray(paths->at, paths->count + 1, sizeof *paths->at);
    paths->at[paths->count++] = path;
}

void paths_free(struct paths *paths)
{
    for (size_t i = 0; i < paths->count; i++)
        free(paths->at[i]);
    free(paths->at);
    *paths = (struct paths){0};
}

char *path_join(const char *folder, const char *rest)
{
    return xasprintf("%s%s%s", folder, *rest && strcmp(folder, "/") != 0 ? "/" : "", rest);
}

const char *path_below(const char *path, const char *folder)
{
    size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);

    if (strncmp(path, folder, length) != 0)
        return NULL;
    if (path[length] == '/')
        return path + length + 1;
    return path[length] == '\0' ? path + length : NULL;
}

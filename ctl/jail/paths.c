#include "ctl/jail/paths.h"

#include <dirent.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/slice.h"

enum { LINKS_MAX = 40 };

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

const char *paths_holding(const struct paths *paths, const char *path)
{
    for (size_t i = 0; i < paths->count; i++)
        if (path_below(path, paths->at[i]))
            return paths->at[i];
    return NULL;
}

static int is_no_dot(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

void paths_list_folder(struct paths *names, const char *folder)
{
    struct dirent **entries;
    int count = scandir(folder, &entries, is_no_dot, alphasort);

    if (count < 0)
        return;
    names->at = xreallocarray(names->at, names->count + (size_t)count + 1, sizeof *names->at);
    for (int i = 0; i < count; i++) {
        names->at[names->count++] = xstrdup(entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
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

char *path_parent(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash && slash > path ? slice_dup((struct slice){path, (size_t)(slash - path)})
                                 : xstrdup("/");
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}

mode_t path_type(const char *path)
{
    struct stat status;

    return lstat(path, &status) == 0 ? status.st_mode & S_IFMT : 0;
}

char *path_read_link(const char *path)
{
    char target[PATH_MAX];
    ssize_t length = readlink(path, target, sizeof target);

    return length > 0 ? slice_dup((struct slice){target, (size_t)length}) : NULL;
}

/* Follows `path` from `place`, which it takes over. */
static char *follow(char *place, const char *path, struct paths *links, int *links_left)
{
    for (struct slice rest = slice_of(path); place && rest.length;) {
        char *name = slice_dup(slice_split(&rest, '/'));
        char *next = strcmp(name, "..") == 0 ? path_parent(place)
                                             : path_join(place, strcmp(name, ".") ? name : "");
        char *target = *name ? path_read_link(next) : NULL;

        if (target) {
            if (links)
                paths_take(links, xstrdup(next));
            free(next);
            next = --*links_left < 0
                       ? NULL
                       : follow(xstrdup(*target == '/' ? "/" : place), target, links, links_left);
        }
        free(target);
        free(name);
        free(place);
        place = next;
    }
    return place;
}

char *path_resolve(const char *path, struct paths *links)
{
    int links_left = LINKS_MAX;

    return follow(xstrdup("/"), path, links, &links_left);
}

bool path_leads_through(const char *path, const struct paths *folders)
{
    struct paths route = {0};
    char *real = path_resolve(path, &route);
    bool does = !real || paths_holding(folders, real);

    for (size_t i = 0; i < route.count; i++)
        does |= paths_holding(folders, route.at[i]) != NULL;
    paths_free(&route);
    free(real);
    return does;
}

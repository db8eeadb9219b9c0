#include "ctl/jail/private_files.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "common/alloc.h"
#include "common/slice.h"

/* Where root keeps private settings, and how many levels are searched for them. */
static const struct {
    const char *path;
    int depth;
} settings_folders[] = {{"/etc", 8}, {"/usr/local/etc", 8}, {"/opt", 2}};

static void search_folder(struct paths *found, const char *folder, int depth)
{
    DIR *listing = opendir(folder);

    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        struct stat status;

        if (entry->d_type == DT_LNK || strcmp(entry->d_name, ".") == 0 ||
            strcmp(entry->d_name, "..") == 0 ||
            fstatat(dirfd(listing), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        if (!(status.st_mode & (S_IROTH | (S_ISDIR(status.st_mode) ? S_IXOTH : 0)))) {
            paths_take(found, path_join(folder, entry->d_name));
        } else if (S_ISDIR(status.st_mode) && depth > 1) {
            char *inner = path_join(folder, entry->d_name);

            search_folder(found, inner, depth - 1);
            free(inner);
        }
    }
    if (listing)
        closedir(listing);
}

static void *search_all(void *found)
{
    for (size_t i = 0; i < COUNT_OF(settings_folders); i++)
        if (path_type(settings_folders[i].path) == S_IFDIR)
            search_folder(found, settings_folders[i].path, settings_folders[i].depth);
    return NULL;
}

void private_files_search(struct private_file_search *search, struct paths *found)
{
    search->is_running = pthread_create(&search->thread, NULL, search_all, found) == 0;
    if (!search->is_running)
        search_all(found);
}

void private_files_await(struct private_file_search *search)
{
    if (search->is_running)
        pthread_join(search->thread, NULL);
    search->is_running = false;
}

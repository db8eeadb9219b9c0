#include "ctl/workspace/home_mount_points.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/store/file.h"
#include "ctl/workspace/homes.h"
#include "ctl/workspace/untrusted_files.h"

enum { LIST_MAX = 1 << 20 };

/* Paths here start with a slash, which stands for the home. */
static void remove_if_empty(int home, const char *path)
{
    char *parent = xasprintf(".%.*s", (int)(path_name(path) - path), path);
    int folder = untrusted_open(home, parent, O_PATH | O_DIRECTORY);
    struct stat status;

    if (folder >= 0 && fstatat(folder, path_name(path), &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        S_ISREG(status.st_mode) && status.st_size == 0)
        unlinkat(folder, path_name(path), 0);
    file_close(folder);
    free(parent);
}

/* Removing one that another run has mounted over would take the mount away. */
static bool remove_if_alone(int home, int lock, const char *path)
{
    bool alone = flock(lock, LOCK_EX | LOCK_NB) == 0;

    if (alone)
        remove_if_empty(home, path);
    flock(lock, LOCK_SH);
    return alone;
}

static void list_needed(struct paths *needed, const char *place, const struct mount_plan *plan)
{
    for (size_t i = 0; i < plan->count; i++) {
        const char *rest = path_below(plan->steps[i].path, place);

        if (mount_is_layout(plan->steps[i].kind) && rest && *rest)
            paths_take(needed, path_join("/", rest));
    }
}

void home_mount_points_renew(const struct state *state, const char *name, int lock,
                             const char *place, const struct mount_plan *plan)
{
    char *list = home_part(name, "mount-points"), *files = home_part(name, "files");
    int home = untrusted_open(state->fd, files, O_PATH | O_DIRECTORY);
    struct paths needed = {0}, kept = {0};
    struct buffer before = {0}, after = {0};

    list_needed(&needed, place, plan);
    state_read(state, list, LIST_MAX, &before, NULL);
    for (struct slice rest = buffer_slice(&before); rest.length;) {
        char *path = slice_dup(slice_split(&rest, '\0'));

        if (*path == '/' && (paths_have(&needed, path) || !remove_if_alone(home, lock, path)))
            paths_take(&kept, path);
        else
            free(path);
    }
    for (size_t i = 0; i < needed.count; i++)
        if (faccessat(home, needed.at[i] + 1, F_OK, AT_SYMLINK_NOFOLLOW) != 0)
            paths_take(&kept, xstrdup(needed.at[i]));
    for (size_t i = 0; i < kept.count; i++)
        buffer_append(&after, (struct slice){kept.at[i], strlen(kept.at[i]) + 1});
    if (!slice_equals(buffer_slice(&before), buffer_slice(&after)))
        state_write(state, list, buffer_slice(&after), STATE_VOLATILE, NULL);
    buffer_free(&before);
    buffer_free(&after);
    paths_free(&needed);
    paths_free(&kept);
    file_close(home);
    free(list);
    free(files);
}

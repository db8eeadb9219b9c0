#include "ctl/workspace/known_folders.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

/* Fewer folders than this are not worth a thread. */
enum { FOLDERS_PER_THREAD = 300, THREADS_MAX = 8, BATCH = 32 };

struct check {
    struct known_folders *known;
    int root;
    const char *root_path;
    bool must_be_watched;
    atomic_size_t next;
};

void known_folders_read(struct known_folders *known, struct slice records)
{
    for (struct folder_record record; folder_record_read(&records, &record);) {
        if ((known->count & (known->count - 1)) == 0)
            known->at = xreallocarray(known->at, known->count * 2 + 1, sizeof *known->at);
        known->at[known->count++] = (struct known_folder){record, false};
    }
}

void known_folders_free(struct known_folders *known)
{
    table_free(&known->by_path, NULL);
    free(known->at);
}

static void check_folder(const struct check *check, struct known_folder *folder)
{
    const struct folder_state *state = &folder->record.state;
    const char *from_root = path_below(folder->record.path.data, check->root_path);
    struct statx status;

    if (from_root)
        folder->is_unchanged =
            state->changed_ns && (state->watch_key || !check->must_be_watched) &&
            statx(check->root, from_root, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT,
                  STATX_INO | STATX_CTIME, &status) == 0 &&
            status.stx_ino == state->inode && folder_changed_ns(&status) == state->changed_ns;
}

/* Several threads do this at once, each taking the next few folders. */
static void *check_batches(void *argument)
{
    struct check *check = argument;

    for (size_t first; (first = atomic_fetch_add(&check->next, BATCH)) < check->known->count;)
        for (size_t i = first; i < first + BATCH && i < check->known->count; i++)
            check_folder(check, &check->known->at[i]);
    return NULL;
}

/* A thread that cannot be started is not missed. */
void known_folders_check_by_stat(struct known_folders *known, int root, const char *root_path,
                                 bool must_be_watched)
{
    struct check check = {known, root, root_path, must_be_watched, 0};
    pthread_t threads[THREADS_MAX - 1];
    size_t started = 0;
    cpu_set_t cores;

    while (started < COUNT_OF(threads) && (started + 2) * FOLDERS_PER_THREAD <= known->count &&
           sched_getaffinity(0, sizeof cores, &cores) == 0 &&
           started + 1 < (size_t)CPU_COUNT(&cores) &&
           pthread_create(&threads[started], NULL, check_batches, &check) == 0)
        started++;
    check_batches(&check);
    while (started)
        pthread_join(threads[--started], NULL);
}

/* A note that fits no record is mostly of a folder that has left. It may also mean that the file
 * system names a folder in two ways. */
bool known_folders_check_by_notes(struct known_folders *known, const struct folder_changes *changes)
{
    size_t fitting = 0;

    for (size_t i = 0; !changes->is_partial && i < known->count; i++) {
        uint64_t key = known->at[i].record.state.watch_key;
        bool noted = folder_changes_have(changes, key);

        known->at[i].is_unchanged = key && !noted;
        fitting += noted;
    }
    return !changes->is_partial && fitting == changes->count;
}

const struct known_folder *known_folders_find(struct known_folders *known, struct slice path)
{
    if (known->next < known->count && slice_equals(known->at[known->next].record.path, path))
        return &known->at[known->next++];
    if (!known->by_path.count)
        for (size_t i = 0; i < known->count; i++)
            table_put(&known->by_path, known->at[i].record.path, &known->at[i]);

    const struct known_folder *found = table_get(&known->by_path, path);

    if (found)
        known->next = (size_t)(found - known->at) + 1;
    return found;
}

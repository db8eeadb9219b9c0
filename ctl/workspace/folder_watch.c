#include "ctl/workspace/folder_watch.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdalign.h>
#include <stdlib.h>
#include <sys/fanotify.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/slice.h"
#include "common/store/file.h"
#include "ctl/jail/mount_table.h"

/* The kernel keeps 16,384 notes. The bound is for a process that makes more as they are read. */
enum { READ_SIZE = 32768, READS_MAX = 256 };

int folder_watch_open(void)
{
    return fanotify_init(FAN_CLASS_NOTIF | FAN_REPORT_DFID_NAME | FAN_NONBLOCK | FAN_CLOEXEC,
                         O_RDONLY);
}

void folder_watch_clear(int watch)
{
    fanotify_mark(watch, FAN_MARK_FLUSH, 0, AT_FDCWD, NULL);
}

bool folder_watch_suits(const char *path)
{
    static const uint32_t types[] = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
                                     F2FS_SUPER_MAGIC, TMPFS_MAGIC};
    struct statfs status;
    bool exists = statfs(path, &status) == 0;

    for (size_t i = 0; exists && i < COUNT_OF(types); i++)
        if ((uint32_t)status.f_type == types[i])
            return true;
    return false;
}

static bool may_have_mount_inside(const struct paths *roots)
{
    struct mount_table mounts = {0};
    bool may = !mount_table_read(&mounts, NULL);

    for (size_t i = 0; !may && i < mounts.count; i++)
        may = paths_holding(roots, mounts.at[i].point) && !paths_have(roots, mounts.at[i].point);
    mount_table_free(&mounts);
    return may;
}

/* Two folders with one key only cost a look at both. */
static uint64_t key_of_handle(const struct file_handle *handle)
{
    return slice_hash(SLICE_HASH_START,
                      (struct slice){(const char *)handle->f_handle, handle->handle_bytes}) |
           1;
}

static uint64_t key_of_folder(int folder)
{
    alignas(struct file_handle) char room[sizeof(struct file_handle) + MAX_HANDLE_SZ];
    struct file_handle *handle = (struct file_handle *)room;
    int mount;

    handle->handle_bytes = MAX_HANDLE_SZ;
    return name_to_handle_at(folder, "", handle, &mount, AT_EMPTY_PATH) == 0 ? key_of_handle(handle)
                                                                             : 0;
}

uint64_t folder_watch_add(int watch, int folder)
{
    const uint64_t events = FAN_CREATE | FAN_DELETE | FAN_MOVE | FAN_ATTRIB | FAN_ONDIR;

    return fanotify_mark(watch, FAN_MARK_ADD, events, folder, NULL) == 0 ? key_of_folder(folder)
                                                                         : 0;
}

uint64_t folder_watch_add_roots(int watch, const struct paths *roots, bool *were_watched)
{
    uint64_t hash = may_have_mount_inside(roots) ? 0 : SLICE_HASH_START;

    *were_watched = true;
    for (size_t i = 0; hash && i < roots->count; i++) {
        const char *path = roots->at[i];
        int root = folder_watch_suits(path) ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
        uint64_t key;

        /* Removing an event that was never asked for fails only if the folder has no mark. */
        *were_watched &= fanotify_mark(watch, FAN_MARK_REMOVE, FAN_ACCESS, root, NULL) == 0;
        key = folder_watch_add(watch, root);
        hash = key ? slice_hash(hash ^ key, slice_of(path)) | 1 : 0;
        file_close(root);
    }
    return hash;
}

static void take_note(struct folder_changes *changes, uint64_t mask,
                      const struct fanotify_event_info_fid *about, bool (*wants)(const char *name))
{
    const struct file_handle *handle = (const struct file_handle *)about->handle;

    if ((mask & FAN_Q_OVERFLOW) || ((mask & FAN_ONDIR) && (mask & FAN_MOVE)) ||
        about->hdr.info_type != FAN_EVENT_INFO_TYPE_DFID_NAME) {
        changes->is_partial = true;
    } else if ((mask & FAN_ONDIR) || wants((const char *)handle->f_handle + handle->handle_bytes)) {
        if ((changes->count & (changes->count - 1)) == 0)
            changes->keys = xreallocarray(changes->keys, changes->count * 2 + 1, sizeof(uint64_t));
        changes->keys[changes->count++] = key_of_handle(handle);
    }
}

static int compare_keys(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;

    return (first > second) - (first < second);
}

static void sort_keys(struct folder_changes *changes)
{
    size_t kept = 0;

    if (changes->count)
        qsort(changes->keys, changes->count, sizeof(uint64_t), compare_keys);
    for (size_t i = 0; i < changes->count; i++)
        if (!kept || changes->keys[i] != changes->keys[kept - 1])
            changes->keys[kept++] = changes->keys[i];
    changes->count = kept;
}

struct folder_changes folder_watch_read(int watch, bool (*wants)(const char *name))
{
    alignas(uint64_t) char notes[READ_SIZE];
    struct folder_changes changes = {0};
    ssize_t size = 0;

    for (int i = 0; i < READS_MAX && (size = read(watch, notes, sizeof notes)) > 0; i++) {
        struct fanotify_event_metadata note; /* they are aligned to 4 bytes only */

        for (ssize_t at = 0; at < size; at += note.event_len) {
            memcpy(&note, notes + at, sizeof note);
            take_note(&changes, note.mask, (const void *)(notes + at + note.metadata_len), wants);
        }
    }
    changes.is_partial |= size >= 0 || errno != EAGAIN;
    sort_keys(&changes);
    return changes;
}

bool folder_changes_have(const struct folder_changes *changes, uint64_t key)
{
    return changes->count && bsearch(&key, changes->keys, changes->count, sizeof key, compare_keys);
}

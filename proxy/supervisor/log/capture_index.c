#include "proxy/supervisor/log/capture_index.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/store/file.h"

/* Pruning for size goes this part below the bound, so that one record tells of many captures. */
enum { SLACK_PART = 128 };
enum { ABANDONED_MS = 30 * 1000 };

struct stored_capture {
    struct log_hash hash;
    uint64_t size;
    int64_t time_ms;
};

struct owner {
    char *name;
    uint64_t size;
    struct buffer captures; /* of struct stored_capture, oldest first */
};

static void owner_free(void *value)
{
    struct owner *owner = value;

    buffer_free(&owner->captures);
    free(owner->name);
    free(owner);
}

void capture_index_free(struct capture_index *index)
{
    table_free(&index->owners, owner_free);
    index->size = 0;
}

void capture_index_add(struct capture_index *index, const char *name, const struct log_hash *hash,
                       uint64_t size, int64_t time_ms)
{
    uint64_t least = index->settings->capture_bytes / CAPTURES_MAX;
    struct stored_capture capture = {*hash, size > least ? size : least, time_ms};
    struct owner *owner = table_get(&index->owners, slice_of(name));

    if (!owner) {
        owner = xcalloc(1, sizeof(*owner));
        owner->name = xstrdup(name);
        table_put(&index->owners, slice_of(owner->name), owner);
    }
    buffer_append(&owner->captures, (struct slice){(const char *)&capture, sizeof(capture)});
    owner->size += capture.size;
    index->size += capture.size;
}

static DIR *open_folder(int parent, const char *name)
{
    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);

    if (!folder)
        file_close(fd);
    return folder;
}

static int oldest_first(const void *left, const void *right)
{
    const struct stored_capture *a = left, *b = right;

    return (a->time_ms > b->time_ms) - (a->time_ms < b->time_ms);
}

static void load_owner(struct capture_index *index, int parent, const char *name)
{
    DIR *folder = open_folder(parent, name);
    struct log_hash hash;
    struct stat status;

    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        struct slice file = slice_of(entry->d_name);

        if (!log_hash_parse(slice_take(file, LOG_HASH_LENGTH), &hash) ||
            fstatat(dirfd(folder), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0)
            continue;

        int64_t time_ms = status.st_mtim.tv_sec * INT64_C(1000) + status.st_mtim.tv_nsec / 1000000;

        if (file.length == LOG_HASH_LENGTH)
            capture_index_add(index, name, &hash, (uint64_t)status.st_size, time_ms);
        else if (slice_equals(slice_skip(file, LOG_HASH_LENGTH), SLICE(CAPTURE_PART_SUFFIX)) &&
                 clock_wall_ms() - time_ms > ABANDONED_MS)
            unlinkat(dirfd(folder), entry->d_name, 0);
    }
    closedir(folder);

    struct owner *owner = table_get(&index->owners, slice_of(name));

    if (owner)
        qsort(owner->captures.data, buffer_length(&owner->captures) / sizeof(struct stored_capture),
              sizeof(struct stored_capture), oldest_first);
    else
        unlinkat(parent, name, AT_REMOVEDIR);
}

void capture_index_load(struct capture_index *index)
{
    DIR *folder = open_folder(index->state->fd, CAPTURES_FOLDER);

    capture_index_free(index);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (sandbox_name_check(entry->d_name, NULL))
            load_owner(index, dirfd(folder), entry->d_name);
    closedir(folder);
}

/* False if it has none. */
static bool peek_oldest(const struct owner *owner, struct stored_capture *oldest)
{
    if (buffer_length(&owner->captures))
        memcpy(oldest, buffer_slice(&owner->captures).data, sizeof(*oldest));
    return buffer_length(&owner->captures);
}

static void remove_oldest(struct capture_index *index, struct owner *owner,
                          const struct stored_capture *oldest, struct buffer *removed)
{
    char *path = xasprintf(CAPTURES_FOLDER "/%s/%s", owner->name, oldest->hash.text);

    /* One that someone else has taken is not for egressd to answer for. */
    if (state_exists(index->state, path) && state_remove(index->state, path, NULL))
        buffer_printf(removed, "%.*s ", CAPTURE_SHORT_HASH, oldest->hash.text);
    free(path);
    owner->size -= oldest->size;
    index->size -= oldest->size;
    buffer_consume(&owner->captures, sizeof(*oldest));
}

static struct owner *find_largest(const struct capture_index *index)
{
    struct owner *largest = NULL;
    size_t cursor = 0;

    for (struct owner *owner; (owner = table_next(&index->owners, &cursor));)
        if (!largest || owner->size > largest->size)
            largest = owner;
    return largest;
}

void capture_index_prune(struct capture_index *index, int64_t now_ms, struct buffer *removed)
{
    const struct log_settings *settings = index->settings;
    uint64_t most = settings->capture_bytes;
    struct stored_capture oldest;
    struct owner *owner;
    size_t cursor = 0;

    while (settings->capture_ms && (owner = table_next(&index->owners, &cursor)))
        while (peek_oldest(owner, &oldest) && now_ms - oldest.time_ms >= settings->capture_ms)
            remove_oldest(index, owner, &oldest, removed);
    if (index->size > most)
        most -= most / SLACK_PART;
    while (index->size > most && (owner = find_largest(index)) && peek_oldest(owner, &oldest))
        remove_oldest(index, owner, &oldest, removed);
}

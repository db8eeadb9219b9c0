#include "ctl/workspace/folder_index.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "common/store/file.h"
#include "common/table.h"

/* The text is the version and a NUL, then for each folder a struct record, its path and a NUL, and
 * its entries. An entry is 'd' or 'f', the name and a NUL. */
struct record {
    uint64_t inode, changed_ns; /* 0 for a folder that must be read again */
    uint64_t entries_length;
};

/* A second change within one tick of the file system's clock may leave the ctime as it is. */
#define SECOND_NS UINT64_C(1000000000)
#define FINE_TICK_NS (SECOND_NS / 50)
#define COARSE_TICK_NS (2 * SECOND_NS)

struct walker {
    const struct folder_walk *walk;
    struct table known; /* from a path to its record in the old text */
    struct buffer out;
    uint64_t began_ns;
    int root; /* from which paths are quicker to look up */
    size_t root_length;
    char path[PATH_MAX];
};

static uint64_t nanoseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * SECOND_NS + (uint64_t)time.tv_nsec;
}

static void read_records(struct walker *w, struct slice text)
{
    struct record record;

    if (!slice_equals(slice_split(&text, '\0'), slice_of(w->walk->version)))
        return;
    while (text.length > sizeof record) {
        const char *start = text.data;
        struct slice path;

        memcpy(&record, start, sizeof record);
        text = slice_skip(text, sizeof record);
        path = slice_split(&text, '\0');
        if (record.entries_length > text.length ||
            (record.entries_length && text.data[record.entries_length - 1] != '\0'))
            return;
        table_put(&w->known, path, (void *)(uintptr_t)start);
        text = slice_skip(text, record.entries_length);
    }
}

const char *folder_next_entry(struct slice *entries, bool *is_folder)
{
    struct slice entry = slice_split(entries, '\0');

    if (entry.length < 2)
        return NULL;
    *is_folder = entry.data[0] == 'd';
    return entry.data + 1;
}

static bool is_folder_entry(DIR *listing, const struct dirent *entry)
{
    struct stat status;

    return entry->d_type == DT_DIR ||
           (entry->d_type == DT_UNKNOWN &&
            fstatat(dirfd(listing), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            S_ISDIR(status.st_mode));
}

static bool list_folder(const struct walker *w, struct buffer *entries)
{
    DIR *listing = opendir(w->path);

    if (!listing)
        return false;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        bool is_folder = is_folder_entry(listing, entry);

        if (is_folder ? strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0
                      : w->walk->wants(entry->d_name)) {
            buffer_append_byte(entries, is_folder ? 'd' : 'f');
            buffer_append(entries, (struct slice){entry->d_name, strlen(entry->d_name) + 1});
        }
    }
    closedir(listing);
    return true;
}

/* The entries of the folder at w->path, from the index or else by way of `listed`. */
static struct slice find_entries(struct walker *w, size_t length, const struct stat *status,
                                 struct buffer *listed)
{
    const char *known = table_get(&w->known, (struct slice){w->path, length});
    struct record old = {0}, record = {status->st_ino, nanoseconds(status->st_ctim), 0};
    uint64_t tick = status->st_ctim.tv_nsec ? FINE_TICK_NS : COARSE_TICK_NS;
    struct slice entries;

    if (known)
        memcpy(&old, known, sizeof old);
    if (old.changed_ns && old.changed_ns == record.changed_ns && old.inode == record.inode) {
        entries = (struct slice){known + sizeof old + length + 1, old.entries_length};
    } else {
        bool was_read = list_folder(w, listed);

        if (!was_read && errno != ENOENT)
            paths_take(w->walk->unreadable, xstrdup(w->path));
        if (!was_read || record.changed_ns + tick > w->began_ns)
            record.changed_ns = 0;
        entries = buffer_slice(listed);
    }
    record.entries_length = entries.length;
    buffer_append(&w->out, (struct slice){(const char *)&record, sizeof record});
    buffer_append(&w->out, (struct slice){w->path, length + 1});
    buffer_append(&w->out, entries);
    return entries;
}

static void walk_folder(struct walker *w, size_t length)
{
    const char *from_root = length > w->root_length ? w->path + w->root_length + 1 : ".";
    struct buffer listed = {0};
    struct slice entries;
    struct stat status;
    bool is_folder;

    if (paths_have(w->walk->skipped, w->path))
        return;
    if (fstatat(w->root, from_root, &status, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT) != 0) {
        if (errno != ENOENT)
            paths_take(w->walk->unreadable, xstrdup(w->path));
        return;
    }
    if (!S_ISDIR(status.st_mode))
        return;
    entries = find_entries(w, length, &status, &listed);
    if (entries.length)
        w->walk->visit(w->walk->context, w->path, entries);
    for (const char *inner; (inner = folder_next_entry(&entries, &is_folder));) {
        size_t inner_length = length + 1 + strlen(inner);

        /* With room for the names of the files in it. */
        if (inner_length + NAME_MAX >= sizeof w->path) {
            paths_take(w->walk->unreadable, xstrdup(w->path));
        } else if (is_folder) {
            w->path[length] = '/';
            memcpy(w->path + length + 1, inner, inner_length - length);
            walk_folder(w, inner_length);
            w->path[length] = '\0';
        }
    }
    buffer_free(&listed);
}

void folder_index_walk(struct folder_index *index, const struct folder_walk *walk)
{
    struct walker w = {.walk = walk};
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    w.began_ns = nanoseconds(now);
    read_records(&w, buffer_slice(&index->text));
    buffer_append(&w.out, (struct slice){walk->version, strlen(walk->version) + 1});
    for (size_t i = 0; i < walk->roots->count; i++) {
        w.root_length = strlen(walk->roots->at[i]);
        w.root = open(walk->roots->at[i], O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (w.root >= 0) {
            memcpy(w.path, walk->roots->at[i], w.root_length + 1);
            walk_folder(&w, w.root_length);
        }
        file_close(w.root);
    }
    table_free(&w.known, NULL);
    index->changed |= !slice_equals(buffer_slice(&index->text), buffer_slice(&w.out));
    buffer_free(&index->text);
    index->text = w.out;
}

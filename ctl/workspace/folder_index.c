#include "ctl/workspace/folder_index.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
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

/* Fewer folders than this are not worth a thread. */
enum { FOLDERS_PER_THREAD = 300, THREADS_MAX = 8 };

/* A folder of the old text. */
struct known_folder {
    struct record record;
    struct slice path; /* a NUL follows it, and then the entries */
    bool is_unchanged;
};

struct walker {
    const struct folder_walk *walk;
    struct known_folder *known;
    size_t known_count;
    atomic_size_t next_to_check;
    size_t next_to_visit;
    struct table by_path; /* made when it is first needed */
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
        struct slice path;

        memcpy(&record, text.data, sizeof record);
        text = slice_skip(text, sizeof record);
        if (!memchr(text.data, '\0', text.length))
            return;
        path = slice_split(&text, '\0');
        if (record.entries_length > text.length ||
            (record.entries_length && text.data[record.entries_length - 1] != '\0'))
            return;
        if ((w->known_count & (w->known_count - 1)) == 0)
            w->known = xreallocarray(w->known, w->known_count * 2 + 1, sizeof *w->known);
        w->known[w->known_count++] = (struct known_folder){record, path, false};
        text = slice_skip(text, record.entries_length);
    }
}

/* `path` lies in the present root. */
static bool stat_folder(const struct walker *w, struct slice path, struct stat *status)
{
    const char *from_root = path.length > w->root_length ? path.data + w->root_length + 1 : ".";

    return fstatat(w->root, from_root, status, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT) == 0;
}

/* Several threads do this at once, each taking the next few folders. */
static void *check_known_folders(void *walker)
{
    enum { BATCH = 32 };
    struct walker *w = walker;
    struct stat status;

    for (size_t first; (first = atomic_fetch_add(&w->next_to_check, BATCH)) < w->known_count;) {
        for (size_t i = first; i < first + BATCH && i < w->known_count; i++) {
            struct known_folder *folder = &w->known[i];

            if (folder->record.changed_ns && path_below(folder->path.data, w->path))
                folder->is_unchanged = stat_folder(w, folder->path, &status) &&
                                       status.st_ino == folder->record.inode &&
                                       nanoseconds(status.st_ctim) == folder->record.changed_ns;
        }
    }
    return NULL;
}

/* These calls are most of a walk's time. A thread that cannot be started is not missed. */
static void check_root(struct walker *w)
{
    pthread_t threads[THREADS_MAX - 1];
    size_t started = 0;
    cpu_set_t cores;

    w->next_to_check = 0;
    while (started < COUNT_OF(threads) && (started + 2) * FOLDERS_PER_THREAD <= w->known_count &&
           sched_getaffinity(0, sizeof cores, &cores) == 0 &&
           started + 1 < (size_t)CPU_COUNT(&cores) &&
           pthread_create(&threads[started], NULL, check_known_folders, w) == 0)
        started++;
    check_known_folders(w);
    while (started)
        pthread_join(threads[--started], NULL);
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

/* Lists the folder at w->path, and fills in `record`. False if no folder is there. */
static bool read_folder(struct walker *w, size_t length, struct record *record,
                        struct buffer *listed)
{
    struct stat status;
    bool exists = stat_folder(w, (struct slice){w->path, length}, &status);

    if (exists && !S_ISDIR(status.st_mode))
        return false;

    bool was_read = exists && list_folder(w, listed);

    if (!was_read && errno != ENOENT)
        paths_take(w->walk->unreadable, xstrdup(w->path));
    if (!exists)
        return false;

    uint64_t tick = status.st_ctim.tv_nsec ? FINE_TICK_NS : COARSE_TICK_NS;

    *record = (struct record){status.st_ino, nanoseconds(status.st_ctim), buffer_length(listed)};
    if (!was_read || record->changed_ns + tick > w->began_ns)
        record->changed_ns = 0;
    return true;
}

/* Unless folders have come or gone, a walk meets them in the order of the last. */
static const struct known_folder *find_known(struct walker *w, struct slice path)
{
    if (w->next_to_visit < w->known_count && slice_equals(w->known[w->next_to_visit].path, path))
        return &w->known[w->next_to_visit++];
    if (!w->by_path.count)
        for (size_t i = 0; i < w->known_count; i++)
            table_put(&w->by_path, w->known[i].path, &w->known[i]);

    const struct known_folder *found = table_get(&w->by_path, path);

    if (found)
        w->next_to_visit = (size_t)(found - w->known) + 1;
    return found;
}

static void walk_folder(struct walker *w, size_t length)
{
    const struct known_folder *known;
    struct buffer listed = {0};
    struct record record;
    struct slice entries;
    bool is_folder;

    if (paths_have(w->walk->skipped, w->path))
        return;
    known = find_known(w, (struct slice){w->path, length});
    if (known && known->is_unchanged) {
        record = known->record;
        entries = (struct slice){known->path.data + length + 1, record.entries_length};
    } else if (read_folder(w, length, &record, &listed)) {
        entries = buffer_slice(&listed);
    } else {
        return;
    }
    buffer_append(&w->out, (struct slice){(const char *)&record, sizeof record});
    buffer_append(&w->out, (struct slice){w->path, length + 1});
    buffer_append(&w->out, entries);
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
    buffer_reserve(&w.out, buffer_length(&index->text));
    buffer_append(&w.out, (struct slice){walk->version, strlen(walk->version) + 1});
    for (size_t i = 0; i < walk->roots->count; i++) {
        w.root_length = strlen(walk->roots->at[i]);
        w.root = open(walk->roots->at[i], O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (w.root >= 0) {
            memcpy(w.path, walk->roots->at[i], w.root_length + 1);
            check_root(&w);
            walk_folder(&w, w.root_length);
        }
        file_close(w.root);
    }
    table_free(&w.by_path, NULL);
    free(w.known);
    index->changed |= !slice_equals(buffer_slice(&index->text), buffer_slice(&w.out));
    buffer_free(&index->text);
    index->text = w.out;
}

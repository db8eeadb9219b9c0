#include "ctl/workspace/folder_index.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "common/random.h"
#include "common/store/file.h"
#include "ctl/workspace/known_folders.h"

/* A second change within one tick of the file system's clock may leave the ctime as it is. */
#define SECOND_NS UINT64_C(1000000000)
#define FINE_TICK_NS (SECOND_NS / 50)
#define COARSE_TICK_NS (2 * SECOND_NS)

struct walker {
    const struct folder_walk *walk;
    int watch; /* or -1 */
    uint64_t roots_hash;
    struct known_folders known;
    enum { BY_STAT, BY_NOTES, NOT_AT_ALL } trust;
    bool has_gap; /* a folder is not watched */
    struct buffer summary, out;
    uint64_t began_ns;
    int root; /* from which paths are quicker to look up */
    size_t root_length;
    char path[PATH_MAX];
};

static bool is_folder_entry(DIR *listing, const struct dirent *entry)
{
    struct stat status;

    return entry->d_type == DT_DIR ||
           (entry->d_type == DT_UNKNOWN &&
            fstatat(dirfd(listing), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            S_ISDIR(status.st_mode));
}

/* Closes `folder`. */
static void list_folder(const struct walker *w, int folder, struct buffer *entries)
{
    DIR *listing = must(fdopendir(folder));

    for (const struct dirent *entry; (entry = readdir(listing));) {
        bool is_folder = is_folder_entry(listing, entry);

        if (is_folder ? strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0
                      : w->walk->wants(entry->d_name))
            folder_entry_write(entries, entry->d_name, is_folder);
    }
    closedir(listing);
}

/* The folder at w->path, which is watched from before `state` is read; or -1. A mount that has come
 * during the walk could go again without a note. */
static int open_folder(struct walker *w, size_t length, struct folder_state *state)
{
    bool is_root = length == w->root_length;
    int folder = openat(w->root, is_root ? "." : w->path + w->root_length + 1,
                        O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    uint64_t key = folder >= 0 && w->watch >= 0 ? folder_watch_add(w->watch, folder) : 0;
    struct statx status;

    if (folder < 0 || statx(folder, "", AT_EMPTY_PATH, STATX_INO | STATX_CTIME, &status) != 0) {
        if (errno != ENOENT && errno != ENOTDIR && errno != ELOOP)
            paths_take(w->walk->unreadable, xstrdup(w->path));
        file_close(folder);
        return -1;
    }
    if (!is_root && (status.stx_attributes & STATX_ATTR_MOUNT_ROOT))
        key = 0;
    *state = (struct folder_state){status.stx_ino, folder_changed_ns(&status), key, true};
    if (state->changed_ns + (status.stx_ctime.tv_nsec ? FINE_TICK_NS : COARSE_TICK_NS) >
        w->began_ns)
        state->changed_ns = 0;
    return folder;
}

enum finding { FOUND_NOTHING, FOUND_SAME, FOUND_CHANGED };

/* Fills in `record`, whose entries may be in `listed`. A folder without a note may have been
 * replaced all the same, if the one around it has changed. */
static enum finding look_at(struct walker *w, struct folder_record *record, enum finding around,
                            struct buffer *listed)
{
    const struct known_folder *known = known_folders_find(&w->known, record->path);
    int folder;

    if (known && known->is_unchanged && (w->trust == BY_STAT || around == FOUND_SAME)) {
        *record = known->record;
        return FOUND_SAME;
    }
    if ((folder = open_folder(w, record->path.length, &record->state)) < 0)
        return FOUND_NOTHING;
    if (known && record->state.changed_ns && known->record.state.inode == record->state.inode &&
        known->record.state.changed_ns == record->state.changed_ns) {
        close(folder);
        record->entries = known->record.entries;
        return FOUND_SAME;
    }
    list_folder(w, folder, listed);
    record->entries = buffer_slice(listed);
    return FOUND_CHANGED;
}

static void walk_folder(struct walker *w, size_t length, enum finding around)
{
    struct folder_record record = {.path = {w->path, length}};
    struct buffer listed = {0};
    enum finding found;
    bool is_folder;

    if (paths_have(w->walk->skipped, w->path))
        return;
    found = look_at(w, &record, around, &listed);
    w->has_gap |= !record.state.watch_key;
    if (found == FOUND_NOTHING)
        return;
    record.state.matters =
        record.state.matters && w->walk->visit(w->walk->context, w->path, record.entries);
    if (record.state.matters)
        folder_record_write(&w->summary, &record);
    folder_record_write(&w->out, &record);
    for (const char *inner; (inner = folder_entry_read(&record.entries, &is_folder));) {
        size_t inner_length = length + 1 + strlen(inner);

        /* With room for the names of the files in it. */
        if (inner_length + NAME_MAX >= sizeof w->path) {
            paths_take(w->walk->unreadable, xstrdup(w->path));
            w->has_gap = true;
        } else if (is_folder) {
            w->path[length] = '/';
            memcpy(w->path + length + 1, inner, inner_length - length);
            walk_folder(w, inner_length, found);
            w->path[length] = '\0';
        }
    }
    buffer_free(&listed);
}

static void walk_roots(struct walker *w)
{
    for (size_t i = 0; i < w->walk->roots->count; i++) {
        const char *root = w->walk->roots->at[i];

        w->root_length = strlen(root);
        w->root = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
        w->has_gap |= w->root < 0;
        if (w->root < 0)
            continue;
        if (w->trust == BY_STAT)
            known_folders_check_by_stat(&w->known, w->root, root, w->watch >= 0);
        memcpy(w->path, root, w->root_length + 1);
        walk_folder(w, w->root_length, FOUND_SAME);
        close(w->root);
    }
}

static uint64_t hash_scope(const struct folder_walk *walk)
{
    const struct paths *lists[] = {walk->roots, walk->skipped};
    uint64_t hash = SLICE_HASH_START;

    for (size_t i = 0; i < COUNT_OF(lists); i++, hash = slice_hash(hash, SLICE("\0")))
        for (size_t j = 0; j < lists[i]->count; j++)
            hash = slice_hash(hash, (struct slice){lists[i]->at[j], strlen(lists[i]->at[j]) + 1});
    return hash | 1;
}

/* False if the text is damaged, and then it has visited nothing. */
static bool visit_as_before(const struct folder_walk *walk, struct slice summary)
{
    struct folder_record record;

    for (struct slice rest = summary; rest.length;)
        if (!folder_record_read(&rest, &record))
            return false;
    while (folder_record_read(&summary, &record))
        walk->visit(walk->context, record.path.data, record.entries);
    return true;
}

static void replace_text(struct folder_index *index, const struct walker *w,
                         struct folder_header header)
{
    if (w->watch >= 0) {
        header.token = index->token = random_number();
        header.roots_hash = w->roots_hash;
    }
    header.summary_length = buffer_length(&w->summary);
    buffer_clear(&index->new_text);
    folder_header_write(&index->new_text, w->walk->version, header);
    buffer_append(&index->new_text, buffer_slice(&w->summary));
    buffer_append(&index->new_text, buffer_slice(&w->out));
    index->text = buffer_slice(&index->new_text);
}

/* Takes the watch's notes, and decides how far the records can be believed. */
static struct folder_changes consult_watch(struct walker *w, struct folder_index *index,
                                           const struct folder_header *header)
{
    bool were_watched = true;

    if (index->watch >= 0)
        w->roots_hash = folder_watch_add_roots(index->watch, w->walk->roots, &were_watched);
    if (!were_watched)
        index->token = 0;
    if (!w->roots_hash)
        return (struct folder_changes){0};
    w->watch = index->watch;
    w->trust = index->token && header->token == index->token && header->roots_hash == w->roots_hash
                   ? BY_NOTES
                   : NOT_AT_ALL;
    return folder_watch_read(w->watch, w->walk->wants);
}

/* The clock by which the kernel dates files. It lags while ticks are held up, as in a busy VM. */
static uint64_t file_clock_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    return (uint64_t)now.tv_sec * SECOND_NS + (uint64_t)now.tv_nsec;
}

void folder_index_walk(struct folder_index *index, const struct folder_walk *walk)
{
    struct walker w = {.walk = walk, .watch = -1, .began_ns = file_clock_ns()};
    struct slice rest = index->text;
    struct folder_header header = {0};

    if (!folder_header_read(&rest, walk->version, &header))
        rest = SLICE("");

    struct slice records = slice_skip(rest, header.summary_length);
    struct folder_changes changes = consult_watch(&w, index, &header);
    bool is_quiet = w.trust == BY_NOTES && !changes.count && !changes.is_partial;

    if (is_quiet && header.scope_hash == hash_scope(walk) && records.length &&
        visit_as_before(walk, slice_take(rest, header.summary_length)))
        return;
    known_folders_read(&w.known, records);
    if (w.trust == BY_NOTES && !known_folders_check_by_notes(&w.known, &changes))
        w.trust = BY_STAT;
    buffer_reserve(&w.out, records.length);
    walk_roots(&w);

    uint64_t scope_hash = w.has_gap ? 0 : hash_scope(walk);

    if (!slice_equals(records, buffer_slice(&w.out)) ||
        (w.watch >= 0 && (!is_quiet || scope_hash != header.scope_hash))) {
        header.scope_hash = scope_hash;
        replace_text(index, &w, header);
    }
    known_folders_free(&w.known);
    buffer_free(&w.summary);
    buffer_free(&w.out);
    free(changes.keys);
}

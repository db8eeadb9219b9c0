/* Writes a backup while the daemon runs. */
#include "ctl/archive/backup_format.h"

#include <archive.h>
#include <archive_entry.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/store/change_lock.h"
#include "common/store/file.h"
#include "common/store/sandbox.h"
#include "common/store/usage_file.h"
#include "common/units.h"
#include "log/files.h"
#include "log/line_reader.h"

/* Links are followed, as for a CA from a Kubernetes Secret, so one might lead in a circle. */
enum { DEPTH_MAX = 8, CHUNK_SIZE = 64 * 1024 };

struct packer {
    const struct state *state;
    struct archive *archive;
    struct stat output;
    uint64_t log_start; /* the first record of the log's present file, as that was packed */
    struct diag *diag;
};

static bool fail_to_write(const struct packer *packer)
{
    errno = archive_errno(packer->archive);
    return errno > 0 ? diag_errno(packer->diag, "cannot write the backup")
                     : diag_set(packer->diag, "cannot write the backup: %s",
                                archive_error_string(packer->archive));
}

static bool write_header(const struct packer *packer, const char *path, const struct stat *status)
{
    struct archive_entry *entry = must(archive_entry_new());
    bool folder = S_ISDIR(status->st_mode);

    archive_entry_set_pathname(entry, path);
    archive_entry_set_mode(entry, folder ? AE_IFDIR | 0700 : AE_IFREG | 0600);
    archive_entry_set_size(entry, folder ? 0 : status->st_size);
    archive_entry_set_mtime(entry, status->st_mtime, 0);

    bool written = archive_write_header(packer->archive, entry) == ARCHIVE_OK;

    archive_entry_free(entry);
    return written || fail_to_write(packer);
}

static bool write_data(const struct packer *packer, struct slice data)
{
    return archive_write_data(packer->archive, data.data, data.length) == (ssize_t)data.length ||
           fail_to_write(packer);
}

static bool pack_text(const struct packer *packer, const char *path, struct slice text)
{
    struct stat status = {.st_size = (off_t)text.length, .st_mtime = time(NULL)};

    return write_header(packer, path, &status) && write_data(packer, text);
}

/* The file may be growing, so only its first st_size bytes are read. */
static bool pack_file(const struct packer *packer, const char *path, int fd,
                      const struct stat *status)
{
    char chunk[CHUNK_SIZE];
    bool ok = write_header(packer, path, status);

    for (off_t done = 0; ok && done < status->st_size;) {
        off_t left = status->st_size - done;
        ssize_t size = pread(fd, chunk, left < CHUNK_SIZE ? (size_t)left : CHUNK_SIZE, done);

        if (size < 0)
            return diag_errno(packer->diag, "cannot read %s/%s", packer->state->path, path);
        if (size == 0)
            return diag_set(packer->diag, "%s/%s was cut while it was read; try again",
                            packer->state->path, path);
        ok = write_data(packer, (struct slice){chunk, (size_t)size});
        done += size;
    }
    return ok;
}

static bool is_usage_file(const char *path, const struct stat *status)
{
    return S_ISREG(status->st_mode) && status->st_size == sizeof(struct usage_file) &&
           fnmatch("sandboxes/*/" SANDBOX_USAGE_FILE, path, FNM_PATHNAME) == 0;
}

/* Within one boot the counts are exact. Under another, as on another machine, what is reserved
 * ahead of them would be taken for what a power cut had lost. */
static bool pack_usage_file(const struct packer *packer, const char *path, int fd,
                            const struct stat *status)
{
    struct usage_file copy;

    if (pread(fd, &copy, sizeof(copy), 0) != sizeof(copy) || copy.version != USAGE_FILE_VERSION ||
        copy.boot_id != clock_boot_id())
        return pack_file(packer, path, fd, status);
    for (size_t i = 0; i < USAGE_TALLIES; i++)
        reservation_clear(&copy.reservations[i]);
    return pack_text(packer, path, (struct slice){(const char *)&copy, sizeof(copy)});
}

static void cut_at_last_record(struct packer *packer, int fd, struct stat *status)
{
    struct log_line_reader reader = {0};

    log_line_reader_open(&reader, fd);
    log_line_reader_to_end(&reader);
    status->st_size = reader.position;
    log_line_reader_free(&reader);
    log_file_first(fd, &packer->log_start, &(int64_t){0});
}

static bool is_a_runs(const struct packer *packer, const char *folder, const char *name)
{
    struct slice owner = slice_of(name);
    bool has_owner = strcmp(folder, "sandboxes") == 0 ||
                     (strcmp(folder, "secrets") == 0 && slice_take_suffix(&owner, SLICE(".json")));
    char *sandbox = slice_dup(owner);
    struct sandbox_spec spec;
    bool temporary =
        has_owner && sandbox_load(packer->state, sandbox, &spec, NULL) && spec.temporary;

    free(sandbox);
    return temporary;
}

/* Elsewhere that may be the name of a sandbox. */
static bool is_lock(const char *folder, const char *name)
{
    return strcmp(name, "lock") == 0 && (strcmp(folder, "log") == 0 || strcmp(folder, "ca") == 0);
}

/* The log's note and its present file go first. What has been rotated since is in them already. */
static bool is_packed_or_later(const struct packer *packer, const char *name)
{
    struct log_place place = {.name = strchr(LOG_USUAL_FILE, '/') + 1};

    return strcmp(name, place.name) == 0 || strcmp(name, strchr(LOG_NOTE_FILE, '/') + 1) == 0 ||
           (packer->log_start &&
            log_place_rotated_seq(&place, slice_of(name)) >= packer->log_start);
}

static bool pack_path(struct packer *packer, const char *path, unsigned depth);

static bool is_wanted(const struct packer *packer, const char *folder, const char *name,
                      bool log_part)
{
    if (strcmp(folder, ".") == 0)
        return backup_covers(name, log_part) && (!log_part || !backup_covers(name, false));
    return *name != '.' && !is_lock(folder, name) && !is_a_runs(packer, folder, name) &&
           !(strcmp(folder, "log") == 0 && is_packed_or_later(packer, name));
}

/* Backwards, so that retention, which takes the oldest files of the log, can leave no hole. */
static bool pack_folder(struct packer *packer, const char *folder, unsigned depth, bool log_part)
{
    struct dirent **entries = NULL;
    bool ok = strcmp(folder, "log") != 0 ||
              (pack_path(packer, LOG_NOTE_FILE, depth) && pack_path(packer, LOG_USUAL_FILE, depth));
    int count = scandirat(packer->state->fd, folder, &entries, NULL, alphasort);

    if (ok && count < 0 && errno != ENOENT)
        ok = diag_errno(packer->diag, "cannot list %s/%s", packer->state->path, folder);
    while (count-- > 0) {
        const char *name = entries[count]->d_name;
        char *path = depth ? xasprintf("%s/%s", folder, name) : xstrdup(name);

        ok = ok &&
             (!is_wanted(packer, folder, name, log_part) || pack_path(packer, path, depth + 1));
        free(path);
        free(entries[count]);
    }
    free((void *)entries);
    return ok;
}

/* What has gone since it was listed is left out, and so is a socket or a pipe. */
static bool pack_path(struct packer *packer, const char *path, unsigned depth)
{
    int fd = state_open_file(packer->state, path, O_RDONLY | O_NONBLOCK, packer->diag);
    struct stat status = {0};
    bool ok = true;

    if (fd < 0)
        return errno == ENOENT || errno == ENXIO;
    fstat(fd, &status);
    if (S_ISREG(status.st_mode) && strcmp(path, LOG_USUAL_FILE) == 0)
        cut_at_last_record(packer, fd, &status);
    if (depth > DEPTH_MAX)
        ok = diag_set(packer->diag, "%s/%s lies too deep", packer->state->path, path);
    else if (S_ISDIR(status.st_mode))
        ok = write_header(packer, path, &status) && pack_folder(packer, path, depth, false);
    else if (is_usage_file(path, &status))
        ok = pack_usage_file(packer, path, fd, &status);
    else if (S_ISREG(status.st_mode) && !log_file_is_same(&status, &packer->output))
        ok = pack_file(packer, path, fd, &status);
    close(fd);
    return ok;
}

/* No command changes anything meanwhile. The log, which may be large, needs no lock. */
static bool pack_settled_state(struct packer *packer)
{
    const struct state *state = packer->state;
    int lock = change_lock(state, change_lock_open(state, packer->diag), 0, 0, true, packer->diag);
    bool packed = lock >= 0 && pack_folder(packer, ".", 0, false);

    file_close(lock);
    return packed;
}

json_t *backup_pack(const struct state *state, bool with_log, int fd, struct diag *diag)
{
    struct packer packer = {.state = state, .archive = must(archive_write_new()), .diag = diag};
    char now[TIME_TEXT_SIZE];
    json_t *manifest =
        must(json_pack("{si ss ss sb}", "version", BACKUP_VERSION, "release", PACKAGE_VERSION,
                       "created", time_format(clock_wall_ms(), now), "log", with_log));
    char *text = must(json_dumps(manifest, 0));

    fstat(fd, &packer.output);
    archive_write_set_format_gnutar(packer.archive);
    archive_write_add_filter_gzip(packer.archive);
    archive_write_set_bytes_in_last_block(packer.archive, 1);

    bool ok = (archive_write_open_fd(packer.archive, fd) == ARCHIVE_OK || fail_to_write(&packer)) &&
              pack_text(&packer, BACKUP_MANIFEST, slice_of(text)) && pack_settled_state(&packer) &&
              (!with_log || pack_folder(&packer, ".", 0, true)) &&
              pack_text(&packer, BACKUP_END, SLICE("")) &&
              (archive_write_close(packer.archive) == ARCHIVE_OK || fail_to_write(&packer));

    archive_write_free(packer.archive);
    free(text);
    if (ok)
        return manifest;
    json_decref(manifest);
    return NULL;
}

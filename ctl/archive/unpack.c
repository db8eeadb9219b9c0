/* Reads a backup. libarchive does not check the checksum of gzip, so zlib is put before it. */
#include "ctl/archive/backup_format.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "common/store/file.h"

enum { CHUNK_SIZE = 64 * 1024, MANIFEST_MAX = 4096 };

struct unpacker {
    const struct state *state;
    const char *folder;
    gzFile input;
    bool is_damaged;
    struct archive *archive;
    struct diag *diag;
    char inflated[CHUNK_SIZE], chunk[CHUNK_SIZE];
};

static bool fail_as_damaged(const struct unpacker *unpacker)
{
    return diag_set(unpacker->diag, "it is cut short or damaged");
}

/* From 1.3.2, zlib forgets at the next read that the input was cut short. */
static int read_input(struct unpacker *unpacker, void *into, unsigned size)
{
    int length = gzread(unpacker->input, into, size), error;

    gzerror(unpacker->input, &error);
    unpacker->is_damaged |= error != Z_OK;
    return length;
}

static la_ssize_t inflate_more(struct archive *archive, void *context, const void **data)
{
    struct unpacker *unpacker = context;

    (void)archive;
    *data = unpacker->inflated;
    return read_input(unpacker, unpacker->inflated, sizeof(unpacker->inflated));
}

/* The path of the next entry, or "" if there is none. */
static const char *next_entry(const struct unpacker *unpacker, struct archive_entry **entry)
{
    const char *path = archive_read_next_header(unpacker->archive, entry) == ARCHIVE_OK
                           ? archive_entry_pathname(*entry)
                           : NULL;

    return path ? path : "";
}

static json_t *read_manifest(struct unpacker *unpacker)
{
    struct archive_entry *entry;
    la_ssize_t size = -1;

    if (!gzdirect(unpacker->input) &&
        archive_read_open(unpacker->archive, unpacker, NULL, inflate_more, NULL) == ARCHIVE_OK &&
        strcmp(next_entry(unpacker, &entry), BACKUP_MANIFEST) == 0)
        size = archive_read_data(unpacker->archive, unpacker->chunk, MANIFEST_MAX);

    json_t *manifest = size > 0 ? json_loadb(unpacker->chunk, (size_t)size, 0, NULL) : NULL;
    long long version = json_integer_value(json_object_get(manifest, "version"));

    if (version == BACKUP_VERSION)
        return manifest;
    json_decref(manifest);
    if (version > BACKUP_VERSION)
        diag_set(unpacker->diag, "it has format %lld, and this release reads %d; upgrade egressd",
                 version, BACKUP_VERSION);
    else if (unpacker->is_damaged)
        fail_as_damaged(unpacker);
    else
        diag_set(unpacker->diag, "it is not a file that `egressctl backup` wrote");
    return NULL;
}

static bool is_safe(const char *path, struct archive_entry *entry, bool with_log)
{
    char *top = slice_dup((struct slice){path, strcspn(path, "/")});
    bool safe =
        *top && backup_covers(top, with_log) && !strstr(path, "/.") && !strstr(path, "//") &&
        !archive_entry_hardlink(entry) &&
        (archive_entry_filetype(entry) == AE_IFREG || archive_entry_filetype(entry) == AE_IFDIR);

    free(top);
    return safe;
}

/* Retention goes by the time of a file. */
static bool write_file(struct unpacker *unpacker, const char *path, time_t modified)
{
    int fd = state_open_file(unpacker->state, path, O_WRONLY | O_CREAT | O_EXCL, unpacker->diag);
    bool ok = fd >= 0;

    for (la_ssize_t size;
         ok && (size = archive_read_data(unpacker->archive, unpacker->chunk, CHUNK_SIZE));)
        ok = size < 0 ? fail_as_damaged(unpacker)
                      : file_write_fd(fd, (struct slice){unpacker->chunk, (size_t)size}) ||
                            diag_errno(unpacker->diag, "cannot write to %s", unpacker->state->path);
    if (ok)
        futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, {.tv_sec = modified}});
    file_close(fd);
    return ok;
}

static bool unpack_entries(struct unpacker *unpacker, bool with_log)
{
    struct archive_entry *entry;
    bool ok = true;

    for (const char *name; ok && strcmp(name = next_entry(unpacker, &entry), BACKUP_END) != 0;) {
        if (!*name)
            return fail_as_damaged(unpacker);
        if (!is_safe(name, entry, with_log))
            return diag_quote(unpacker->diag, slice_of(name), "does not belong in a backup");

        size_t length = strlen(name);
        char *path =
            xasprintf("%s/%.*s", unpacker->folder, (int)(length - (name[length - 1] == '/')), name);

        ok = archive_entry_filetype(entry) == AE_IFDIR
                 ? state_make_directory(unpacker->state, path, unpacker->diag)
                 : write_file(unpacker, path, archive_entry_mtime(entry));
        free(path);
    }
    return ok;
}

static bool check_the_rest(struct unpacker *unpacker)
{
    while (read_input(unpacker, unpacker->chunk, CHUNK_SIZE) > 0)
        continue;
    return !unpacker->is_damaged || fail_as_damaged(unpacker);
}

json_t *backup_unpack(const struct state *state, const char *folder, int fd, struct diag *diag)
{
    struct unpacker *unpacker = xcalloc(1, sizeof(*unpacker));

    unpacker->state = state;
    unpacker->folder = folder;
    unpacker->diag = diag;
    unpacker->input = must(gzdopen(fcntl(fd, F_DUPFD_CLOEXEC, 0), "rb"));
    unpacker->archive = must(archive_read_new());
    archive_read_support_format_tar(unpacker->archive);

    json_t *manifest = read_manifest(unpacker);
    bool ok = manifest && state_make_directory(state, folder, diag) &&
              unpack_entries(unpacker, json_is_true(json_object_get(manifest, "log"))) &&
              check_the_rest(unpacker) &&
              (syncfs(state->fd) == 0 || diag_errno(diag, "cannot write to %s", state->path));

    archive_read_free(unpacker->archive);
    gzclose(unpacker->input);
    free(unpacker);
    if (ok)
        return manifest;
    json_decref(manifest);
    return NULL;
}

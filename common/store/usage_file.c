#include "common/store/usage_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/random.h"
#include "common/store/file.h"
#include "common/store/guarded_mmap.h"
#include "common/store/sandbox.h"

#define MAGIC "egrusage"
#define ID_FILE SANDBOX_USAGE_FILE ".id"

enum { VERSION_1_SIZE = offsetof(struct usage_file, reservations), ID_FILE_MAX = 64 };

_Static_assert(VERSION_1_SIZE == 64 * (1 + USAGE_TALLIES) && sizeof(struct usage_file) == 16584,
               "the layout is stored");
_Static_assert(sizeof(struct reservation) == sizeof(struct tally), "see tally_reservation()");
_Static_assert(ATOMIC_LLONG_LOCK_FREE == 2, "processes share these counters");

struct header {
    char magic[8];
    uint32_t version, padding;
    uint64_t generation;
};

static bool fail_as_lost(const char *how, struct diag *diag)
{
    diag_set(diag,
             "the usage file is %s, so the limits count as spent; `egressctl usage --reset` starts "
             "it afresh",
             how);
    errno = EBADMSG;
    return false;
}

/* Passes a file of version 1 too. */
static bool check(int fd, struct header *header, struct diag *diag)
{
    char end[sizeof header->magic] = {0};
    struct stat status;

    *header = (struct header){0};
    if (fstat(fd, &status) < 0 || pread(fd, header, sizeof *header, 0) < 0 ||
        pread(fd, end, sizeof end, offsetof(struct usage_file, end_magic)) < 0)
        return diag_errno(diag, "cannot read the usage file");
    if (memcmp(header->magic, MAGIC, sizeof header->magic) != 0)
        return fail_as_lost("damaged", diag);
    if (header->version > USAGE_FILE_VERSION) {
        diag_set(diag, "the usage file has version %u, and this release reads %d; upgrade egressd",
                 header->version, USAGE_FILE_VERSION);
        errno = ENOTSUP;
        return false;
    }
    if (header->version == 1
            ? status.st_size >= VERSION_1_SIZE
            : status.st_size == sizeof(struct usage_file) && memcmp(end, MAGIC, sizeof end) == 0)
        return true;
    return fail_as_lost("damaged", diag);
}

/* The caller frees it. All of it is to be written, since a store into a hole needs room on the
 * disk. */
static struct usage_file *new_contents(void)
{
    struct usage_file *contents = xcalloc(1, sizeof *contents);
    uint64_t magic;

    memcpy(&magic, MAGIC, sizeof magic);
    contents->magic = contents->end_magic = magic;
    contents->version = USAGE_FILE_VERSION;
    contents->generation = random_number();
    return contents;
}

static bool write_part(int fd, const struct usage_file *contents, size_t start, size_t end)
{
    errno = ENOSPC;
    return pwrite(fd, (const char *)contents + start, end - start, (off_t)start) ==
           (ssize_t)(end - start);
}

bool usage_file_prepare(int fd, struct diag *diag)
{
    struct usage_file *contents = new_contents();
    bool written = write_part(fd, contents, 0, sizeof *contents);

    free(contents);
    return written || diag_errno(diag, "cannot write the usage file");
}

/* In place, since a daemon may be counting in it. The version comes last, so that a file whose
 * upgrade was cut short is still whole. */
static bool upgrade(int fd, struct diag *diag)
{
    struct usage_file *contents = new_contents();
    bool written = write_part(fd, contents, VERSION_1_SIZE, sizeof *contents) &&
                   fdatasync(fd) == 0 && write_part(fd, contents, 0, sizeof(struct header));

    free(contents);
    return written || diag_errno(diag, "cannot upgrade the usage file");
}

static bool create(const struct state *state, const char *path, struct diag *diag)
{
    struct usage_file *contents = new_contents();
    bool written = state_write(state, path, (struct slice){(char *)contents, sizeof *contents},
                               STATE_VOLATILE, diag);

    free(contents);
    return written;
}

uint64_t usage_file_id(const struct state *state, const char *sandbox)
{
    char path[SANDBOX_PATH_SIZE];
    struct buffer text = {0};
    uint64_t id = 0;

    if (state_read(state, sandbox_path(sandbox, ID_FILE, path), ID_FILE_MAX, &text, NULL))
        id = strtoull(buffer_text(&text), NULL, 16);
    buffer_free(&text);
    return id;
}

/* Opens the file, or else makes it if there never was one or `mend` says so. The caller holds the
 * lock on `id`, which is empty until the file has been made. */
static int open_locked(const struct state *state, const char *path, int id, bool mend,
                       struct diag *diag)
{
    bool known = lseek(id, 0, SEEK_END) != 0;
    int fd = state_open_file(state, path, O_RDWR, diag);
    bool missing = fd < 0 && errno == ENOENT;
    struct header header = {0};
    bool ok = missing ? fail_as_lost("missing", diag) : fd >= 0 && check(fd, &header, diag);

    if (!ok && errno == EBADMSG && (mend || (missing && !known))) {
        file_close(fd);
        fd = create(state, path, diag) ? state_open_file(state, path, O_RDWR, diag) : -1;
        ok = fd >= 0;
    } else if (!ok && (missing || fd >= 0)) {
        int error = errno;

        diag_prefix(diag, "%s/%s", state->path, path);
        errno = error;
    } else if (ok && header.version == 1) {
        ok = upgrade(fd, diag);
    }
    if (ok && !known && dprintf(id, "%016" PRIx64 "\n", random_number()) < 0)
        ok = diag_errno(diag, "cannot write %s/%s.id", state->path, path);
    if (ok)
        return fd;
    file_close(fd);
    return -1;
}

static int open_file(const struct state *state, const char *sandbox, bool mend, struct diag *diag)
{
    char path[SANDBOX_PATH_SIZE];
    int id = state_lock(state, sandbox_path(sandbox, ID_FILE, path), true, diag);

    if (id < 0)
        return -1;

    int fd = open_locked(state, sandbox_path(sandbox, SANDBOX_USAGE_FILE, path), id, mend, diag);

    file_close(id);
    return fd;
}

static void raise_to(_Atomic uint64_t *count, uint64_t least)
{
    if (*count < least)
        *count = least;
}

void usage_file_count_holds(struct usage_file *usage_file)
{
    for (size_t i = 0; i < USAGE_TALLIES; i++) {
        struct reservation *reservation = &usage_file->reservations[i];

        if (!reservation->held_tokens && !reservation->held_cost)
            continue;
        reservation->epoch++;
        usage_file->tallies[i].tokens += atomic_exchange(&reservation->held_tokens, 0);
        usage_file->tallies[i].cost += atomic_exchange(&reservation->held_cost, 0);
    }
}

/* A daemon that stops in order leaves no reservation, and within one boot the counts are exact. */
static void count_reservations(struct usage_file *usage_file)
{
    static uint64_t boot_id;

    if (!boot_id && !(boot_id = clock_boot_id()))
        boot_id = random_number(); /* then any start may be the first since a power cut */
    if (usage_file->boot_id == boot_id)
        return;
    usage_file_count_holds(usage_file);
    for (size_t i = 0; i < USAGE_TALLIES; i++) {
        raise_to(&usage_file->tallies[i].tokens, usage_file->reservations[i].tokens);
        raise_to(&usage_file->tallies[i].cost, usage_file->reservations[i].cost);
        raise_to(&usage_file->tallies[i].upload, usage_file->reservations[i].upload);
        raise_to(&usage_file->tallies[i].download, usage_file->reservations[i].download);
        raise_to(&usage_file->tallies[i].requests, usage_file->reservations[i].requests);
    }
    usage_file->boot_id = boot_id;
}

int usage_file_open(const struct state *state, const char *sandbox, struct diag *diag)
{
    int fd = open_file(state, sandbox, false, diag);
    struct usage_file *usage_file = fd < 0 ? NULL : usage_file_map(fd, diag);

    if (!usage_file) {
        file_close(fd);
        return -1;
    }
    count_reservations(usage_file);
    usage_file_unmap(usage_file);
    return fd;
}

int usage_file_stand_in(struct diag *diag)
{
    int fd = memfd_create(SANDBOX_USAGE_FILE, MFD_CLOEXEC);

    if (fd >= 0 && ftruncate(fd, sizeof(struct usage_file)) == 0)
        return fd;
    diag_errno(diag, "cannot do without the usage file");
    file_close(fd);
    return -1;
}

uint64_t usage_file_stamp(const struct state *state, const char *sandbox)
{
    char path[SANDBOX_PATH_SIZE];
    int fd =
        state_open_file(state, sandbox_path(sandbox, SANDBOX_USAGE_FILE, path), O_RDONLY, NULL);
    struct header header = {0};
    struct stat status;
    bool usable = fd >= 0 && check(fd, &header, NULL) && fstat(fd, &status) == 0;

    file_close(fd);
    return usable ? header.generation + status.st_ino : 0;
}

struct usage_file *usage_file_map(int fd, struct diag *diag)
{
    struct header header;

    if (!check(fd, &header, diag))
        return NULL;

    struct usage_file *usage_file = guarded_map(fd, sizeof *usage_file);

    if (!usage_file)
        diag_errno(diag, "cannot map the usage file");
    return usage_file;
}

void usage_file_unmap(struct usage_file *usage_file)
{
    if (usage_file)
        guarded_unmap(usage_file, sizeof *usage_file);
}

bool usage_file_sync(struct usage_file *usage_file)
{
    if (msync(usage_file, sizeof *usage_file, MS_SYNC) == 0)
        return true;
    must(guarded_remap(usage_file, sizeof *usage_file, -1) ? usage_file : NULL);
    return false;
}

static struct usage_file *load(const struct state *state, const char *sandbox, bool mend,
                               struct diag *diag)
{
    int fd = open_file(state, sandbox, mend, diag);

    if (fd < 0)
        return NULL;

    struct usage_file *usage_file = usage_file_map(fd, diag);

    close(fd);
    return usage_file;
}

struct usage_file *usage_file_load(const struct state *state, const char *sandbox,
                                   struct diag *diag)
{
    return load(state, sandbox, false, diag);
}

bool usage_file_read(const struct state *state, const char *sandbox, struct usage *usage,
                     struct diag *diag)
{
    struct usage_file *usage_file = usage_file_load(state, sandbox, diag);

    if (!usage_file)
        return false;
    *usage = tally_usage(&usage_file->tallies[0]);
    usage_file_unmap(usage_file);
    return true;
}

bool usage_file_reset(const struct state *state, const char *sandbox, struct diag *diag)
{
    struct usage_file *usage_file = load(state, sandbox, true, diag);

    if (!usage_file)
        return false;
    for (size_t i = 0; i < USAGE_TALLIES; i++)
        tally_clear(&usage_file->tallies[i]);
    usage_file->generation = random_number();
    usage_file_unmap(usage_file);
    return true;
}

struct tally *usage_file_find(struct usage_file *usage_file, uint64_t key)
{
    for (size_t i = 0; i < USAGE_TALLIES; i++)
        if (usage_file->tallies[i].key == key)
            return &usage_file->tallies[i];
    return NULL;
}

struct usage tally_usage(const struct tally *tally)
{
    return (struct usage){tally->upload, tally->download, tally->requests, tally->tokens,
                          tally->cost};
}

void reservation_clear(struct reservation *reservation)
{
    reservation->upload = 0;
    reservation->download = 0;
    reservation->requests = 0;
    reservation->tokens = 0;
    reservation->cost = 0;
}

void tally_clear(struct tally *tally)
{
    tally->upload = 0;
    tally->download = 0;
    tally->requests = 0;
    tally->tokens = 0;
    tally->cost = 0;
    tally->started_ms = 0;
    reservation_clear(tally_reservation(tally));
}

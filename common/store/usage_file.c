#include "common/store/usage_file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/store/file.h"
#include "common/store/sandbox.h"

#define MAGIC "egrusage"

_Static_assert(sizeof(struct usage_file) == (size_t)64 * (1 + LEDGER_TALLIES),
               "the layout is stored");
_Static_assert(ATOMIC_LLONG_LOCK_FREE == 2, "processes share these counters");

struct header {
    char magic[8];
    uint32_t version;
};

static bool check(int fd, struct diag *diag)
{
    struct header header = {0};
    struct stat status;

    if (fstat(fd, &status) < 0 || pread(fd, &header, sizeof header, 0) < 0)
        return diag_errno(diag, "cannot read the usage file");

    bool ours = memcmp(header.magic, MAGIC, sizeof header.magic) == 0;

    if (ours && header.version > LEDGER_VERSION) {
        diag_set(diag, "the usage file has version %u, and this release reads %d; upgrade egressd",
                 header.version, LEDGER_VERSION);
        errno = ENOTSUP;
        return false;
    }
    if (ours && header.version == LEDGER_VERSION && status.st_size == sizeof(struct usage_file))
        return true;
    diag_set(diag, "the usage file is damaged; `egressctl usage --reset` starts it afresh");
    errno = EBADMSG;
    return false;
}

/* Every block is written, since a store into a hole on a full disk would kill the proxy. The
 * header comes last, so that a file whose making was cut short is still blank. */
static bool format(int fd, struct diag *diag)
{
    static const struct usage_file zeroes;
    struct header header = {.version = LEDGER_VERSION};

    memcpy(header.magic, MAGIC, sizeof header.magic);
    errno = ENOSPC;
    if (pwrite(fd, &zeroes, sizeof zeroes, 0) != sizeof zeroes ||
        ftruncate(fd, sizeof zeroes) < 0 || pwrite(fd, &header, sizeof header, 0) != sizeof header)
        return diag_errno(diag, "cannot write the usage file");
    return true;
}

static bool is_blank(int fd)
{
    char start[2 * sizeof(struct tally)] = {0};

    return pread(fd, start, sizeof start, 0) >= 0 && !start[0] &&
           memcmp(start, start + 1, sizeof start - 1) == 0;
}

static bool prepare(int fd, bool mend, struct diag *diag)
{
    if (flock(fd, LOCK_EX) < 0)
        return diag_errno(diag, "cannot lock the usage file");

    bool ok = check(fd, diag) || (errno == EBADMSG && (mend || is_blank(fd)) && format(fd, diag));
    int error = errno;

    flock(fd, LOCK_UN);
    errno = error;
    return ok;
}

bool usage_file_prepare(int fd, struct diag *diag)
{
    return prepare(fd, false, diag);
}

static int open_file(const struct state *state, const char *sandbox, bool mend, struct diag *diag)
{
    char path[SANDBOX_PATH_SIZE];
    int fd = state_open_file(state, sandbox_path(sandbox, SANDBOX_USAGE_FILE, path),
                             O_RDWR | O_CREAT, diag);

    if (fd >= 0 && !prepare(fd, mend, diag)) {
        diag_prefix(diag, "%s/%s", state->path, path);
        file_close(fd);
        fd = -1;
    }
    return fd;
}

int usage_file_open(const struct state *state, const char *sandbox, struct diag *diag)
{
    return open_file(state, sandbox, false, diag);
}

struct usage_file *usage_file_map(int fd, struct diag *diag)
{
    if (!check(fd, diag))
        return NULL;

    void *usage_file =
        mmap(NULL, sizeof(struct usage_file), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (usage_file != MAP_FAILED)
        return usage_file;
    diag_errno(diag, "cannot map the usage file");
    return NULL;
}

void usage_file_unmap(struct usage_file *usage_file)
{
    if (usage_file)
        munmap(usage_file, sizeof *usage_file);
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
    for (size_t i = 0; i < LEDGER_TALLIES; i++)
        tally_clear(&usage_file->tallies[i]);
    usage_file_unmap(usage_file);
    return true;
}

struct tally *usage_file_find(struct usage_file *usage_file, uint64_t key)
{
    for (size_t i = 0; i < LEDGER_TALLIES; i++)
        if (usage_file->tallies[i].key == key)
            return &usage_file->tallies[i];
    return NULL;
}

struct usage tally_usage(const struct tally *tally)
{
    return (struct usage){tally->upload, tally->download, tally->requests};
}

void tally_clear(struct tally *tally)
{
    tally->upload = 0;
    tally->download = 0;
    tally->requests = 0;
    tally->started_ms = 0;
}

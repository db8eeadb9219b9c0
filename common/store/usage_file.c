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

_Static_assert(sizeof(struct ledger) == (size_t)64 * (1 + LEDGER_TALLIES), "the layout is stored");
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
    if (ours && header.version == LEDGER_VERSION && status.st_size == sizeof(struct ledger))
        return true;
    diag_set(diag, "the usage file is damaged; `egressctl usage --reset` starts it afresh");
    errno = EBADMSG;
    return false;
}

/* Every block is written, since a store into a hole on a full disk would kill the proxy. The
 * header comes last, so that a file whose making was cut short is still blank. */
static bool format(int fd, struct diag *diag)
{
    static const struct ledger zeroes;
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

bool ledger_prepare(int fd, struct diag *diag)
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

int ledger_open(const struct state *state, const char *sandbox, struct diag *diag)
{
    return open_file(state, sandbox, false, diag);
}

struct ledger *ledger_map(int fd, struct diag *diag)
{
    if (!check(fd, diag))
        return NULL;

    void *ledger = mmap(NULL, sizeof(struct ledger), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (ledger != MAP_FAILED)
        return ledger;
    diag_errno(diag, "cannot map the usage file");
    return NULL;
}

void ledger_unmap(struct ledger *ledger)
{
    if (ledger)
        munmap(ledger, sizeof *ledger);
}

static struct ledger *load(const struct state *state, const char *sandbox, bool mend,
                           struct diag *diag)
{
    int fd = open_file(state, sandbox, mend, diag);

    if (fd < 0)
        return NULL;

    struct ledger *ledger = ledger_map(fd, diag);

    close(fd);
    return ledger;
}

struct ledger *ledger_load(const struct state *state, const char *sandbox, struct diag *diag)
{
    return load(state, sandbox, false, diag);
}

bool ledger_read(const struct state *state, const char *sandbox, struct usage *usage,
                 struct diag *diag)
{
    struct ledger *ledger = ledger_load(state, sandbox, diag);

    if (!ledger)
        return false;
    *usage = tally_usage(&ledger->tallies[0]);
    ledger_unmap(ledger);
    return true;
}

bool ledger_reset(const struct state *state, const char *sandbox, struct diag *diag)
{
    struct ledger *ledger = load(state, sandbox, true, diag);

    if (!ledger)
        return false;
    for (size_t i = 0; i < LEDGER_TALLIES; i++)
        tally_clear(&ledger->tallies[i]);
    ledger_unmap(ledger);
    return true;
}

struct tally *ledger_find(struct ledger *ledger, uint64_t key)
{
    for (size_t i = 0; i < LEDGER_TALLIES; i++)
        if (ledger->tallies[i].key == key)
            return &ledger->tallies[i];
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

#include "proxy/sandbox/usage_counters.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/store/file.h"
#include "common/store/guarded_mmap.h"

/* A smaller disagreement between the clocks is the time that it took to read them. */
enum { JUMP_MS = 1000 };
/* A whole budget costs this many waits for the disk, and a power cut at most one such part. */
enum { RESERVATION_PARTS = 32 };

_Static_assert(USAGE_TALLIES > 2 * LIMIT_SCOPES_MAX, "two snapshots' scopes can be live at once");

struct usage_counters *usage_counters_open(int fd, struct diag *diag)
{
    struct usage_file *usage_file = guarded_map(fd, sizeof *usage_file);

    file_close(fd);
    if (!usage_file) {
        diag_errno(diag, "cannot map the usage file");
        return NULL;
    }

    struct usage_counters *account = xcalloc(1, sizeof *account);
    pthread_mutexattr_t attributes;

    /* It is held for some dozens of instructions: spinning beats a system call. */
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_ADAPTIVE_NP);
    pthread_mutex_init(&account->lock, &attributes);
    pthread_mutexattr_destroy(&attributes);
    account->usage_file = usage_file;
    account->totals.tally = &usage_file->tallies[0];
    account->skew_ms = clock_wall_ms() - clock_steady_ms();
    return account;
}

bool usage_counters_replace_file(struct usage_counters *account, int fd, struct diag *diag)
{
    bool replaced = guarded_remap(account->usage_file, sizeof(struct usage_file), fd);

    file_close(fd);
    return replaced || diag_errno(diag, "cannot map the usage file");
}

/* Once the exact counts are on the disk, the next boot need not assume the worst. */
static void release_reservations(struct usage_file *usage_file)
{
    bool synced = false;

    for (size_t i = 0; i < USAGE_TALLIES; i++) {
        struct reservation *reservation = &usage_file->reservations[i];

        if (!reservation->upload && !reservation->download && !reservation->requests &&
            !reservation->tokens && !reservation->cost)
            continue;
        synced = synced || usage_file_sync(usage_file);
        reservation_clear(reservation);
    }
}

void usage_counters_close(struct usage_counters *account)
{
    if (!account)
        return;
    pthread_mutex_destroy(&account->lock);
    if (!account->shared)
        release_reservations(account->usage_file);
    usage_file_unmap(account->usage_file);
    free(account->scoped);
    free(account);
}

static struct counter *spare_counter(struct usage_counters *account, const struct limit_set *set)
{
    struct counter *spare = NULL;

    for (size_t i = 0; i < USAGE_TALLIES - 1; i++) {
        struct counter *counter = &account->scoped[i];

        if (counter->tally->key == 0)
            return counter;
        if (!spare && counter->meters == 0 && !limit_set_find(set, counter->tally->key))
            spare = counter;
    }
    return spare;
}

struct counter *usage_counters_counter(struct usage_counters *account, const struct limit_set *set,
                                       const struct limit_scope *scope)
{
    struct tally *first = &account->usage_file->tallies[1];
    const struct tally *tally = usage_file_find(account->usage_file, scope->key);

    if (!account->scoped) {
        account->scoped = xcalloc(USAGE_TALLIES - 1, sizeof *account->scoped);
        for (size_t i = 0; i < USAGE_TALLIES - 1; i++)
            account->scoped[i].tally = first + i;
    }
    if (tally)
        return &account->scoped[tally - first];

    struct counter *counter = must(spare_counter(account, set));

    tally_clear(counter->tally);
    counter->tally->window = 0;
    counter->tally->key = scope->key;
    counter->paid_ns = 0;
    return counter;
}

/* A jump forward is left to count: it may be a machine that slept. */
static void follow_clock(struct usage_counters *account, int64_t skew_ms)
{
    int64_t jump_ms = skew_ms - account->skew_ms;

    if (llabs(jump_ms) < JUMP_MS)
        return;
    account->skew_ms = skew_ms;
    for (size_t i = 0; jump_ms < 0 && i < USAGE_TALLIES; i++) {
        _Atomic int64_t *started_ms = &account->usage_file->tallies[i].started_ms;
        int64_t old = *started_ms;

        if (old)
            atomic_compare_exchange_strong(started_ms, &old, old + jump_ms);
    }
}

static void follow_window(struct tally *tally, int64_t current)
{
    if (current > tally->window)
        tally_clear(tally);
    /* One window back is a small correction, and the counted window will come round again. More
     * means that the clock was wrong, and waiting for that date could take years. */
    if (current > tally->window || current < tally->window - 1)
        tally->window = current;
}

int64_t usage_counters_advance(struct usage_counters *account, struct counter *counter,
                               enum limit_window window, int64_t wall_ms, int64_t steady_ms)
{
    struct tally *tally = counter->tally;

    follow_clock(account, wall_ms - steady_ms);
    if (window != WINDOW_NONE)
        follow_window(tally, wall_ms / limit_window_ms(window));

    int64_t started_ms = tally->started_ms;

    if (started_ms > wall_ms) /* the clock was set back while no proxy ran */
        atomic_compare_exchange_strong(&tally->started_ms, &started_ms, wall_ms);
    return started_ms > 0 && started_ms < wall_ms ? wall_ms - started_ms : 0;
}

bool usage_counters_sync(struct usage_counters *account)
{
    return account->temporary || usage_file_sync(account->usage_file);
}

bool usage_counters_reserve(struct usage_counters *account, _Atomic uint64_t *reserved,
                            uint64_t needed, uint64_t cap)
{
    if (needed <= *reserved && *reserved <= cap)
        return true;

    uint64_t ahead = needed + cap / RESERVATION_PARTS;

    *reserved = ahead < cap ? ahead : cap;
    return usage_counters_sync(account);
}

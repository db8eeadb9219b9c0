/* A sandbox's counters in the running proxy: those of its usage file, and those that end with the
 * process. It outlives snapshots. Only budget.c looks inside. */
#pragma once

#include <pthread.h>

#include "common/store/usage_file.h"
#include "rules/limit.h"

/* Everything that is counted under one scope of limits. */
struct counter {
    struct tally *tally;
    atomic_size_t meters;                    /* that are bound to it; not kept for the totals */
    atomic_size_t flows;                     /* that are admitted */
    _Atomic uint64_t held_tokens, held_cost; /* this process's part of the reservation's */
    int64_t paid_ns; /* --rate: when the bytes sent so far will have been earned */
};

struct usage_counters {
    /* That of a sandbox with no parent guards every decision under a limit in its whole family,
     * which is what makes a charge to several counters one step. */
    pthread_mutex_t lock;
    struct usage_file *usage_file;
    struct counter totals;
    struct counter *scoped; /* one for each other tally, once any is needed */
    int64_t skew_ms;        /* the wall clock less the steady one, when last read */
    atomic_bool temporary;  /* a run's, which no power cut leaves anything of */
    bool shared; /* another proxy process still needs the reservations when this one closes */
};

/* Takes over `fd`, from usage_file_open() or usage_file_stand_in(). */
struct usage_counters *usage_counters_open(int fd, struct diag *diag);
/* The same for the file that has taken the place of the first. Workers may go on meanwhile. */
bool usage_counters_replace_file(struct usage_counters *account, int fd, struct diag *diag);
void usage_counters_close(struct usage_counters *account);

/* The rest need the family's lock. */

/* The counter of a scope of `set`. If it has none, it gets one that no longer serves any. */
struct counter *usage_counters_counter(struct usage_counters *account, const struct limit_set *set,
                                       const struct limit_scope *scope);

/* Starts the counter's next window if that is due, and returns for how long its --duration has
 * run. A clock that is set back returns neither bytes nor time. */
int64_t usage_counters_advance(struct usage_counters *account, struct counter *counter,
                               enum limit_window window, int64_t wall_ms, int64_t steady_ms);

/* Waits until the counts are on the disk. If that fails, the file is no longer intact. */
bool usage_counters_sync(struct usage_counters *account);
/* Sees to it that at least `needed`, of a count that `cap` limits, is reserved on the disk. */
bool usage_counters_reserve(struct usage_counters *account, _Atomic uint64_t *reserved,
                            uint64_t needed, uint64_t cap);

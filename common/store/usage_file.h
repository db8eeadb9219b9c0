/* A sandbox's usage file, sandboxes/NAME/usage: counters that the proxy and egressctl both map.
 *
 * Traffic is counted in the kernel's copy of the file before it is forwarded, so no crash of a
 * process loses any. Under a limit, a higher count is also put on the disk ahead of use, and after
 * a power cut that one holds. A file that is damaged or deleted is never made afresh unasked: the
 * file `usage.id` beside it shows that there was one. */
#pragma once

#include <stdatomic.h>

#include "common/store/state.h"

enum { USAGE_FILE_VERSION = 2, USAGE_TALLIES = 129 };

struct usage {
    uint64_t upload, download, requests;
    uint64_t tokens, cost; /* the second in NANO_DOLLARS */
};

/* What has been used under one scope of limits. It fills a cache line. */
struct tally {
    _Atomic uint64_t key; /* the scope's; 0 in the totals, and in a free tally */
    _Atomic uint64_t upload, download, requests;
    _Atomic int64_t window;     /* the hour or day that is being counted, from the Unix epoch */
    _Atomic int64_t started_ms; /* when --duration began to run, or 0 */
    _Atomic uint64_t tokens, cost;
};

/* How far the counts of one tally may rise before the disk must hear of it. */
struct reservation {
    _Atomic uint64_t upload, download, requests, tokens, cost;
    /* What requests to models hold while they are in flight. It outlasts a reset. */
    _Atomic uint64_t held_tokens, held_cost;
    _Atomic uint64_t epoch; /* moves on when that is counted as spent */
};

/* The file itself, in the machine's byte order. Version 1 ended with the tallies. */
struct usage_file {
    _Atomic uint64_t magic;
    uint32_t version, padding;
    _Atomic uint64_t generation;         /* random, and new after each reset */
    uint64_t boot_id;                    /* of the machine, when a daemon last opened it */
    uint64_t unused[4];                  /* zero */
    struct tally tallies[USAGE_TALLIES]; /* the first holds the sandbox's totals */
    struct reservation reservations[USAGE_TALLIES];
    _Atomic uint64_t end_magic; /* gone if the file is cut anywhere */
};

/* For the daemon: opens the usage file for usage_file_map(), creates it on first use, and after a
 * power cut counts what was reserved. Returns -1 on failure, as for a file that is damaged or
 * deleted (errno is EBADMSG), or from a newer version. */
int usage_file_open(const struct state *state, const char *sandbox, struct diag *diag);
/* Makes a fresh usage file of one that is open and empty, such as a memfd. */
bool usage_file_prepare(int fd, struct diag *diag);
/* What the proxy is given in place of a damaged file. It is never intact. -1 on failure. */
int usage_file_stand_in(struct diag *diag);

/* Changes when the file is replaced or reset; 0 if it is unusable. */
uint64_t usage_file_stamp(const struct state *state, const char *sandbox);
/* The number in `usage.id`, which differs for each life of a sandbox's name; 0 if there is none. */
uint64_t usage_file_id(const struct state *state, const char *sandbox);

/* The descriptor may be closed afterwards. NULL on failure. */
struct usage_file *usage_file_map(int fd, struct diag *diag);
/* Harmless on NULL. */
void usage_file_unmap(struct usage_file *usage_file);

/* False once the counts of a mapped file mean nothing. Ask after reading them. */
static inline bool usage_file_is_intact(const struct usage_file *usage_file)
{
    uint64_t magic = usage_file->magic;

    return magic == usage_file->end_magic && memcmp(&magic, "egrusage", sizeof magic) == 0;
}

/* Waits until all of it is on the disk. If that fails, the mapping is no longer intact. */
bool usage_file_sync(struct usage_file *usage_file);

/* For a proxy that starts: what its forerunner held counts as spent. */
void usage_file_count_holds(struct usage_file *usage_file);

/* Opens and maps it, and creates it on first use. */
struct usage_file *usage_file_load(const struct state *state, const char *sandbox,
                                   struct diag *diag);
/* The totals of a sandbox and of those that extend it, live. */
bool usage_file_read(const struct state *state, const char *sandbox, struct usage *usage,
                     struct diag *diag);
/* Starts every count and clock again, also while the proxy runs. It replaces a damaged file. */
bool usage_file_reset(const struct state *state, const char *sandbox, struct diag *diag);

/* The tally of the scope with this key, which is 0 for the totals; NULL if it has none yet. */
struct tally *usage_file_find(struct usage_file *usage_file, uint64_t key);

struct usage tally_usage(const struct tally *tally);
void reservation_clear(struct reservation *reservation);

/* These two take a tally that lies in a usage file. */
static inline struct reservation *tally_reservation(struct tally *tally)
{
    return (struct reservation *)(void *)(tally + USAGE_TALLIES);
}

/* Zeroes its counts, its reservation and its clock. */
void tally_clear(struct tally *tally);

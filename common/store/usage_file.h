/* A sandbox's usage file, sandboxes/NAME/usage: counters that the proxy and egressctl both map.
 * Traffic is counted in the kernel's copy of the file before it is forwarded, so no crash of a
 * process loses any. */
#pragma once

#include <stdatomic.h>

#include "common/store/state.h"

enum { LEDGER_VERSION = 1, LEDGER_TALLIES = 129 };

struct usage {
    uint64_t upload, download, requests;
};

/* What has been used under one scope of limits. It fills a cache line. */
struct tally {
    _Atomic uint64_t key; /* the scope's; 0 in the totals, and in a free tally */
    _Atomic uint64_t upload, download, requests;
    _Atomic int64_t window;     /* the hour or day that is being counted, from the Unix epoch */
    _Atomic int64_t started_ms; /* when --duration began to run, or 0 */
    uint64_t reserved[2];
};

/* The file itself, in the machine's byte order. */
struct usage_file {
    char magic[8];
    uint32_t version;
    uint32_t reserved[13];
    struct tally tallies[LEDGER_TALLIES]; /* the first holds the sandbox's totals */
};

/* Opens the usage file for usage_file_map(), and creates it on first use. Returns -1 on failure, as
 * for a file that is damaged (errno is EBADMSG) or from a newer version. */
int usage_file_open(const struct state *state, const char *sandbox, struct diag *diag);
/* Does the same to a file that is already open, such as an empty memfd. */
bool usage_file_prepare(int fd, struct diag *diag);

/* The descriptor may be closed afterwards. NULL on failure. */
struct usage_file *usage_file_map(int fd, struct diag *diag);
/* Harmless on NULL. */
void usage_file_unmap(struct usage_file *usage_file);

/* All three steps at once. */
struct usage_file *usage_file_load(const struct state *state, const char *sandbox,
                                   struct diag *diag);
/* The totals of a sandbox and of those that extend it, live. */
bool usage_file_read(const struct state *state, const char *sandbox, struct usage *usage,
                     struct diag *diag);
/* Starts every count and clock again, also while the proxy runs. It mends a damaged file. */
bool usage_file_reset(const struct state *state, const char *sandbox, struct diag *diag);

/* The tally of the scope with this key, which is 0 for the totals; NULL if it has none yet. */
struct tally *usage_file_find(struct usage_file *usage_file, uint64_t key);

struct usage tally_usage(const struct tally *tally);
/* Zeroes its counts and its clock. */
void tally_clear(struct tally *tally);

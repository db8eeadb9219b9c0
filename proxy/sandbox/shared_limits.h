/* What makes one budget of the proxy processes that overlap after a restart. Their counts of bytes
 * and requests are in the usage files already. This memory, which they all map for as long as there
 * are several, adds a common lock, the open flows, and the time that a rate has paid for.
 *
 * Different releases share it, so a change to its layout takes a new HANDOVER_VERSION. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "common/diag.h"

struct shared_counter {
    _Atomic uint64_t key;
    _Atomic uint64_t flows; /* those of a process that was killed stay, until the overlap ends */
    int64_t paid_ns;        /* under the lock */
};

struct shared_limits;

/* For the supervisor: a descriptor of new memory, or -1. */
int shared_limits_create(struct diag *diag);

/* Takes over `fd`. NULL on failure. */
struct shared_limits *shared_limits_map(int fd, struct diag *diag);
void shared_limits_unmap(void *limits);

/* It is taken after the lock of a family of sandboxes. */
void shared_limits_lock(struct shared_limits *limits);
void shared_limits_unlock(struct shared_limits *limits);

/* The counter for the scope with this key. It needs no lock. */
struct shared_counter *shared_limits_counter(struct shared_limits *limits, const char *sandbox,
                                             uint64_t scope);

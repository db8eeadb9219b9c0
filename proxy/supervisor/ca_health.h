/* Whether clients still trust a mounted CA. Others replace such a CA, as cert-manager does, while
 * the clients keep the bundle that they were given. */
#pragma once

#include "common/store/state.h"

/* A zeroed one has not looked yet. */
struct ca_health {
    uint64_t stamp;        /* of the files that it last read */
    int64_t trusted_until; /* in seconds since the epoch */
    const char *fault;     /* NULL while all is well */
};

/* Compares the CA with the bundle that egressctl last handed out. Returns true at a new fault. */
bool ca_health_update(struct ca_health *health, const struct state *state);

/* Turns the roster's sandboxes and sockets into a `struct world`, which borrows from them. */
#pragma once

#include "common/store/sandbox.h"
#include "common/table.h"
#include "proxy/sandbox/snapshot.h"

/* A listening socket, which the members that share it count. */
struct door {
    uint64_t id;
    enum listener_kind kind;
    int fd;
    struct endpoint address; /* none if it lies in a jail */
    size_t users;
};

struct member {
    uint64_t id;
    char name[SANDBOX_NAME_MAX + 1];
    struct sandbox_spec *spec;
    struct policy *policy;   /* NULL until one has compiled */
    struct secrets *secrets; /* NULL if it has none */
    bool secrets_known;
    struct door **doors;
    size_t door_count;
    struct sandbox_life life;
};

/* `members` are keyed by name. Of `machine`, the arrays are copied, and the doors' addresses are
 * added to the listeners. */
struct world *snapshot_build(const struct table *members, const struct table *doors,
                             const struct machine *machine, const struct formats *formats);
void snapshot_free(void *world);

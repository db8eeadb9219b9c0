/* Turns the sandbox table's sandboxes and sockets into a `struct snapshot`, which borrows from
 * them. */
#pragma once

#include "common/store/sandbox.h"
#include "common/table.h"
#include "proxy/sandbox/snapshot.h"

/* A listening socket, which the rows that share it count. */
struct listen_socket {
    uint64_t id;
    enum listener_kind kind;
    int fd;
    struct endpoint address; /* none if it lies in a jail */
    size_t users;
};

struct sandbox_row {
    uint64_t id;
    char name[SANDBOX_NAME_MAX + 1];
    struct sandbox_spec *spec;
    struct policy *policy;   /* NULL until one has compiled */
    struct secrets *secrets; /* NULL if it has none */
    bool secrets_known;
    struct listen_socket **sockets;
    size_t socket_count;
    struct sandbox_runtime runtime;

    /* Each change gives the row a higher generation than any row has had. Its sandbox stays the
     * same object, from snapshot to snapshot, until it or an ancestor has a newer one. */
    uint64_t generation;
    struct sandbox *sandbox; /* the row's to free; NULL until it is first served */
    uint64_t sandbox_generation;
};

/* `rows` are keyed by name. Of `machine`, the arrays are copied, and the sockets' addresses are
 * added to the listeners. */
struct snapshot *snapshot_build(const struct table *rows, const struct table *sockets,
                                const struct machine *machine,
                                const struct leak_patterns *leak_patterns,
                                struct shared_limits *shared_limits);
void snapshot_free(void *snapshot);

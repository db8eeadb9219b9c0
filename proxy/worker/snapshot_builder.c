#include "proxy/worker/snapshot_builder.h"

#include <stdlib.h>

#include "proxy/stages/stages.h"

struct snapshot_storage {
    struct snapshot snapshot;
    struct sandbox **replaced; /* those of the snapshot before, which this one has made anew */
    size_t replaced_count;
    struct listener *listeners;
    struct address *addresses;
    struct endpoint *endpoints;
    const struct leak_patterns *leak_patterns;
    struct shared_limits *shared_limits;
};

static int compare_rows(const void *a, const void *b)
{
    uint64_t left = (*(struct sandbox_row *const *)a)->id,
             right = (*(struct sandbox_row *const *)b)->id;

    return (left > right) - (left < right);
}

static int compare_listeners(const void *a, const void *b)
{
    uint64_t left = ((const struct listener *)a)->id, right = ((const struct listener *)b)->id;

    return (left > right) - (left < right);
}

static struct sandbox_row *parent_of(const struct table *rows, const struct sandbox_row *row)
{
    return table_get(rows, slice_of(row->spec->extends));
}

/* Without every ancestor's policy, some block that binds the sandbox might be missed. */
static bool can_be_served(const struct table *rows, const struct sandbox_row *row)
{
    for (size_t depth = 0; row && depth < SANDBOX_DEPTH_MAX; depth++) {
        if (!row->policy || !row->secrets_known)
            return false;
        if (!*row->spec->extends)
            return true;
        row = parent_of(rows, row);
    }
    return false;
}

static const char *paused_by(const struct table *rows, const struct sandbox_row *row)
{
    while (row && !row->spec->paused)
        row = parent_of(rows, row);
    return row ? row->name : NULL;
}

static void add_listeners(struct snapshot_storage *storage, const struct table *sockets,
                          const struct machine *machine)
{
    struct snapshot *snapshot = &storage->snapshot;
    size_t cursor = 0, endpoint_count = 0;

    storage->listeners = xcalloc(sockets->count + 1, sizeof(struct listener));
    storage->endpoints =
        xcalloc(sockets->count + machine->listener_count + 1, sizeof(struct endpoint));
    for (const struct listen_socket *listening; (listening = table_next(sockets, &cursor));) {
        storage->listeners[snapshot->listener_count++] =
            (struct listener){.id = listening->id,
                              .kind = listening->kind,
                              .jailed = !listening->address.address.family,
                              .fd = listening->fd,
                              .sandboxes = xcalloc(listening->users, sizeof(struct sandbox *))};
        if (listening->address.address.family)
            storage->endpoints[endpoint_count++] = listening->address;
    }
    for (size_t i = 0; i < machine->listener_count; i++)
        storage->endpoints[endpoint_count++] = machine->listeners[i];
    qsort(storage->listeners, snapshot->listener_count, sizeof(struct listener), compare_listeners);
    snapshot->listeners = storage->listeners;
    snapshot->machine.listeners = storage->endpoints;
    snapshot->machine.listener_count = endpoint_count;
}

static void fill_sandbox(const struct snapshot_storage *storage, struct sandbox *sandbox,
                         const struct table *rows, struct sandbox_row *row)
{
    const struct sandbox_row *extended = parent_of(rows, row);
    const struct sandbox *parent = extended ? extended->sandbox : NULL;

    *sandbox = (struct sandbox){
        .id = row->id,
        .name = row->name,
        .parent = parent,
        .rules = {row->name, row->policy, parent ? &parent->rules : NULL},
        .paused_by = paused_by(rows, row),
        .secrets = row->secrets,
        .leak_patterns = storage->leak_patterns,
        .runtime = &row->runtime,
        .shared_limits = storage->shared_limits,
        .token = slice_of(row->spec->token),
        .sources = row->spec->sources,
        .source_count = row->spec->source_count,
    };
}

/* Makes the row's sandbox anew if it is out of date, and those of its ancestors first. */
static void renew_sandbox(struct snapshot_storage *storage, const struct table *rows,
                          struct sandbox_row *row)
{
    struct sandbox_row *parent = parent_of(rows, row);
    uint64_t generation = row->generation;

    if (parent)
        renew_sandbox(storage, rows, parent);
    if (parent && parent->sandbox_generation > generation)
        generation = parent->sandbox_generation;
    if (row->sandbox && row->sandbox_generation == generation)
        return;
    storage->replaced[storage->replaced_count++] = row->sandbox;
    row->sandbox = xmalloc(sizeof(*row->sandbox));
    row->sandbox_generation = generation;
    fill_sandbox(storage, row->sandbox, rows, row);
    row->sandbox->stages = stages_used_by(all_stages, row->sandbox);
}

static void join_listeners(struct snapshot_storage *storage, const struct sandbox_row *row)
{
    const struct snapshot *snapshot = &storage->snapshot;

    for (size_t i = 0; i < row->socket_count; i++) {
        ptrdiff_t index = snapshot_listener(snapshot, row->sockets[i]->id) - snapshot->listeners;
        struct listener *listener = &storage->listeners[index];

        listener->sandboxes[listener->sandbox_count++] = row->sandbox;
    }
}

static void add_sandboxes(struct snapshot_storage *storage, const struct table *rows)
{
    struct snapshot *snapshot = &storage->snapshot;
    struct sandbox_row **served = xcalloc(rows->count + 1, sizeof(struct sandbox_row *));
    size_t cursor = 0, count = 0;

    for (struct sandbox_row *row; (row = table_next(rows, &cursor));)
        if (can_be_served(rows, row))
            served[count++] = row;
    qsort(served, count, sizeof(struct sandbox_row *), compare_rows);
    storage->replaced = xcalloc(count + 1, sizeof(struct sandbox *));
    snapshot->sandboxes = xcalloc(count + 1, sizeof(struct sandbox *));
    snapshot->sandbox_count = count;
    for (size_t i = 0; i < count; i++) {
        renew_sandbox(storage, rows, served[i]);
        snapshot->sandboxes[i] = served[i]->sandbox;
        join_listeners(storage, served[i]);
    }
    free(served);
}

struct snapshot *snapshot_build(const struct table *rows, const struct table *sockets,
                                const struct machine *machine,
                                const struct leak_patterns *leak_patterns,
                                struct shared_limits *shared_limits)
{
    struct snapshot_storage *storage = xcalloc(1, sizeof(*storage));

    storage->leak_patterns = leak_patterns;
    storage->shared_limits = shared_limits;
    storage->addresses = xcalloc(machine->address_count + 1, sizeof(struct address));
    for (size_t i = 0; i < machine->address_count; i++)
        storage->addresses[i] = machine->addresses[i];
    storage->snapshot.machine = *machine;
    storage->snapshot.machine.addresses = storage->addresses;
    add_listeners(storage, sockets, machine);
    add_sandboxes(storage, rows);
    return &storage->snapshot;
}

void snapshot_free(void *snapshot)
{
    struct snapshot_storage *storage = CONTAINER_OF(snapshot, struct snapshot_storage, snapshot);

    for (size_t i = 0; i < storage->snapshot.listener_count; i++)
        free(storage->listeners[i].sandboxes);
    free(storage->snapshot.sandboxes);
    for (size_t i = 0; i < storage->replaced_count; i++)
        free(storage->replaced[i]);
    free(storage->replaced);
    free(storage->listeners);
    free(storage->addresses);
    free(storage->endpoints);
    free(storage);
}

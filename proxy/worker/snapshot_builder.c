#include "proxy/worker/snapshot_builder.h"

#include <stdlib.h>

struct snapshot {
    struct world world;
    struct sandbox *sandboxes;
    struct listener *listeners;
    struct address *addresses;
    struct endpoint *endpoints;
    const struct formats *formats;
};

static int compare_members(const void *a, const void *b)
{
    uint64_t left = (*(struct member *const *)a)->id, right = (*(struct member *const *)b)->id;

    return (left > right) - (left < right);
}

static int compare_listeners(const void *a, const void *b)
{
    uint64_t left = ((const struct listener *)a)->id, right = ((const struct listener *)b)->id;

    return (left > right) - (left < right);
}

static const struct member *parent_of(const struct table *members, const struct member *member)
{
    return table_get(members, slice_of(member->spec->extends));
}

/* Without every ancestor's policy, some block that binds the sandbox might be missed. */
static bool can_be_served(const struct table *members, const struct member *member)
{
    for (size_t depth = 0; member && depth < SANDBOX_DEPTH_MAX; depth++) {
        if (!member->policy || !member->secrets_known)
            return false;
        if (!*member->spec->extends)
            return true;
        member = parent_of(members, member);
    }
    return false;
}

static const char *paused_by(const struct table *members, const struct member *member)
{
    while (member && !member->spec->paused)
        member = parent_of(members, member);
    return member ? member->name : NULL;
}

static void add_listeners(struct snapshot *snapshot, const struct table *doors,
                          const struct machine *machine)
{
    struct world *world = &snapshot->world;
    size_t cursor = 0, endpoint_count = 0;

    snapshot->listeners = xcalloc(doors->count + 1, sizeof(struct listener));
    snapshot->endpoints =
        xcalloc(doors->count + machine->listener_count + 1, sizeof(struct endpoint));
    for (const struct door *door; (door = table_next(doors, &cursor));) {
        snapshot->listeners[world->listener_count++] =
            (struct listener){.id = door->id,
                              .kind = door->kind,
                              .jailed = !door->address.address.family,
                              .fd = door->fd,
                              .sandboxes = xcalloc(door->users, sizeof(struct sandbox *))};
        if (door->address.address.family)
            snapshot->endpoints[endpoint_count++] = door->address;
    }
    for (size_t i = 0; i < machine->listener_count; i++)
        snapshot->endpoints[endpoint_count++] = machine->listeners[i];
    qsort(snapshot->listeners, world->listener_count, sizeof(struct listener), compare_listeners);
    world->listeners = snapshot->listeners;
    world->machine.listeners = snapshot->endpoints;
    world->machine.listener_count = endpoint_count;
}

static void fill_sandbox(struct snapshot *snapshot, struct sandbox *sandbox,
                         const struct table *members, struct member *member)
{
    const struct world *world = &snapshot->world;
    const struct member *extended = parent_of(members, member);
    const struct sandbox *parent = extended ? world_sandbox(world, extended->id) : NULL;

    *sandbox = (struct sandbox){
        .id = member->id,
        .name = member->name,
        .parent = parent,
        .rules = {member->name, member->policy, parent ? &parent->rules : NULL},
        .paused_by = paused_by(members, member),
        .secrets = member->secrets,
        .formats = snapshot->formats,
        .life = &member->life,
        .token = slice_of(member->spec->token),
        .sources = member->spec->sources,
        .source_count = member->spec->source_count,
    };
    for (size_t i = 0; i < member->door_count; i++) {
        ptrdiff_t index = world_listener(world, member->doors[i]->id) - world->listeners;
        struct listener *listener = &snapshot->listeners[index];

        listener->sandboxes[listener->sandbox_count++] = sandbox;
    }
}

static void add_sandboxes(struct snapshot *snapshot, const struct table *members)
{
    struct world *world = &snapshot->world;
    struct member **served = xcalloc(members->count + 1, sizeof(struct member *));
    size_t cursor = 0, count = 0;

    for (struct member *member; (member = table_next(members, &cursor));)
        if (can_be_served(members, member))
            served[count++] = member;
    qsort(served, count, sizeof(struct member *), compare_members);
    snapshot->sandboxes = xcalloc(count + 1, sizeof(struct sandbox));
    world->sandboxes = xcalloc(count + 1, sizeof(struct sandbox *));
    world->sandbox_count = count;
    /* The ids go in first, since a parent may be younger than its child. */
    for (size_t i = 0; i < count; i++) {
        snapshot->sandboxes[i].id = served[i]->id;
        world->sandboxes[i] = &snapshot->sandboxes[i];
    }
    for (size_t i = 0; i < count; i++)
        fill_sandbox(snapshot, &snapshot->sandboxes[i], members, served[i]);
    free(served);
}

struct world *snapshot_build(const struct table *members, const struct table *doors,
                             const struct machine *machine, const struct formats *formats)
{
    struct snapshot *snapshot = xcalloc(1, sizeof(*snapshot));

    snapshot->formats = formats;
    snapshot->addresses = xcalloc(machine->address_count + 1, sizeof(struct address));
    for (size_t i = 0; i < machine->address_count; i++)
        snapshot->addresses[i] = machine->addresses[i];
    snapshot->world.machine = *machine;
    snapshot->world.machine.addresses = snapshot->addresses;
    add_listeners(snapshot, doors, machine);
    add_sandboxes(snapshot, members);
    return &snapshot->world;
}

void snapshot_free(void *world)
{
    struct snapshot *snapshot = CONTAINER_OF(world, struct snapshot, world);

    for (size_t i = 0; i < snapshot->world.listener_count; i++)
        free(snapshot->listeners[i].sandboxes);
    free(snapshot->world.sandboxes);
    free(snapshot->sandboxes);
    free(snapshot->listeners);
    free(snapshot->addresses);
    free(snapshot->endpoints);
    free(snapshot);
}

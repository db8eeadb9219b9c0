#include "proxy/worker/sandbox_table.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/store/json_file.h"
#include "proxy/worker/snapshot_builder.h"
#include "proxy/sandbox/budget.h"
#include "proxy/sandbox/synthetic_addresses.h"
#include "secrets/leak_patterns.h"
#include "secrets/secrets.h"

/* Something that the roster has let go of, and that the workers may still be reading. */
struct retiree {
    void *object;
    void (*destroy)(void *object);
    struct retiree *next;
};

struct roster {
    const struct settings *settings;
    struct table members; /* by name */
    struct table doors;   /* by id */
    struct address *addresses;
    size_t address_count;
    struct ports metrics;
    struct formats *formats;
    struct world *world;
    struct retiree *retirees;
};

struct roster *roster_new(const struct settings *settings)
{
    struct roster *roster = xcalloc(1, sizeof(*roster));

    roster->settings = settings;
    return roster;
}

static void retire(struct roster *roster, void *object, void (*destroy)(void *object))
{
    if (!object)
        return;

    struct retiree *retiree = xmalloc(sizeof(*retiree));

    *retiree = (struct retiree){object, destroy, roster->retirees};
    roster->retirees = retiree;
}

void roster_collect(struct roster *roster)
{
    for (struct retiree *retiree; (retiree = roster->retirees); free(retiree)) {
        roster->retirees = retiree->next;
        retiree->destroy(retiree->object);
    }
}

static void destroy_policy(void *policy)
{
    policy_free(policy);
}

static void destroy_secrets(void *secrets)
{
    secrets_free(secrets);
}

static void destroy_formats(void *formats)
{
    formats_free(formats);
}

static void destroy_door(void *door)
{
    close(((struct door *)door)->fd);
    free(door);
}

static void destroy_member(void *object)
{
    struct member *member = object;

    account_close(member->life.account);
    if (member->life.names)
        names_close(member->life.names);
    if (member->policy)
        policy_free(member->policy);
    secrets_free(member->secrets);
    free(member->doors);
    free(member->spec);
    free(member);
}

void roster_free(struct roster *roster)
{
    retire(roster, roster->world, snapshot_free);
    roster_collect(roster);
    table_free(&roster->members, destroy_member);
    table_free(&roster->doors, destroy_door);
    formats_free(roster->formats);
    free(roster->addresses);
    free(roster);
}

static struct slice id_key(const uint64_t *id)
{
    return (struct slice){(const char *)id, sizeof(*id)};
}

static uint64_t id_in(const json_t *json)
{
    return (uint64_t)json_integer_value(json_object_get(json, "id"));
}

/* The kernel drops the descriptors that a process has no room for. */
static int take_fd(struct message *message, const json_t *index, struct diag *diag)
{
    int fd = index ? message_take_fd(message, (size_t)json_integer_value(index)) : -1;

    if (fd < 0)
        diag_set(diag, "the daemon is out of descriptors; raise its limit (ulimit -n) and reload");
    return fd;
}

static struct door *enter_door(struct roster *roster, const json_t *json, struct message *message,
                               struct diag *diag)
{
    uint64_t id = id_in(json);
    struct door *door = table_get(&roster->doors, id_key(&id));

    if (!door) {
        int fd = take_fd(message, json_object_get(json, "fd"), diag);

        if (fd < 0)
            return NULL;
        door = xmalloc(sizeof(*door));
        *door = (struct door){
            .id = id, .kind = listener_kind_from_name(message_text(json, "kind")), .fd = fd};
        if (json_object_get(json, "address"))
            endpoint_parse(slice_of(message_text(json, "address")), 0, &door->address, NULL);
        table_put(&roster->doors, id_key(&door->id), door);
    }
    door->users++;
    return door;
}

static void leave_doors(struct roster *roster, struct member *member)
{
    for (size_t i = 0; i < member->door_count; i++)
        if (--member->doors[i]->users == 0)
            retire(roster, table_remove(&roster->doors, id_key(&member->doors[i]->id)),
                   destroy_door);
    free(member->doors);
    member->doors = NULL;
    member->door_count = 0;
}

static bool set_doors(struct roster *roster, struct member *member, struct message *message,
                      struct diag *diag)
{
    const json_t *list = json_object_get(message->json, "listeners");
    struct door **doors = xcalloc(json_array_size(list) + 1, sizeof(struct door *));
    size_t count = 0;

    for (size_t i = 0; i < json_array_size(list); i++)
        if ((doors[count] = enter_door(roster, json_array_get(list, i), message, diag)))
            count++;
    leave_doors(roster, member);
    member->doors = doors;
    member->door_count = count;
    return count == json_array_size(list);
}

static struct member *find_member(const struct roster *roster, const struct message *message,
                                  struct diag *diag)
{
    const char *name = message_text(message->json, "name");
    struct member *member = table_get(&roster->members, slice_of(name));

    if (!member)
        diag_set(diag, "the sandbox %s is not loaded", name);
    return member;
}

bool roster_drop(struct roster *roster, struct message *message, struct diag *diag)
{
    struct member *member = find_member(roster, message, diag);

    if (member) {
        leave_doors(roster, member);
        retire(roster, table_remove(&roster->members, slice_of(member->name)), destroy_member);
    }
    return true;
}

static struct member *add_member(struct roster *roster, struct message *message, struct diag *diag)
{
    int fd = take_fd(message, json_object_get(message->json, "usage"), diag);
    struct account *account = fd < 0 ? NULL : account_open(fd, diag);

    if (!account)
        return NULL;

    struct member *member = xcalloc(1, sizeof(*member));

    member->id = id_in(message->json);
    member->life.account = account;
    snprintf(member->name, sizeof(member->name), "%s", message_text(message->json, "name"));
    table_put(&roster->members, slice_of(member->name), member);
    return member;
}

static bool open_names(const struct roster *roster, struct member *member, struct message *message,
                       struct diag *diag)
{
    const json_t *index = json_object_get(message->json, "names");

    if (!index || member->life.names)
        return true;

    int fd = take_fd(message, index, diag);

    if (fd < 0)
        return false;
    member->life.names = names_open(fd, &roster->settings->synthetic, diag);
    return member->life.names ||
           diag_prefix(diag, "sandboxes/%s/" SANDBOX_NAMES_FILE, member->name);
}

bool roster_put(struct roster *roster, struct message *message, struct diag *diag)
{
    struct member *member = find_member(roster, message, NULL);
    struct sandbox_spec spec;

    if (!sandbox_from_json(message_text(message->json, "name"),
                           json_object_get(message->json, "spec"), &spec, diag) ||
        (!member && !(member = add_member(roster, message, diag))))
        return false;
    retire(roster, member->spec, free);
    member->spec = memcpy(xmalloc(sizeof(spec)), &spec, sizeof(spec));
    return set_doors(roster, member, message, diag) && open_names(roster, member, message, diag);
}

static bool is_absent(const struct message *message)
{
    return json_is_true(json_object_get(message->json, "absent"));
}

bool roster_set_policy(struct roster *roster, struct message *message, struct diag *diag)
{
    struct member *member = find_member(roster, message, diag);

    if (!member)
        return false;

    struct policy *policy =
        is_absent(message) ? policy_empty() : policy_compile(buffer_slice(&message->bytes), diag);

    if (!policy)
        return false;
    retire(roster, member->policy, destroy_policy);
    member->policy = policy;
    return true;
}

bool roster_set_secrets(struct roster *roster, struct message *message, struct diag *diag)
{
    struct member *member = find_member(roster, message, diag);

    if (!member)
        return false;

    struct secrets *secrets = NULL;

    if (!is_absent(message) && !(secrets = secrets_compile(buffer_slice(&message->bytes), diag)))
        return false;
    retire(roster, member->secrets, destroy_secrets);
    member->secrets = secrets;
    member->secrets_known = true;
    return true;
}

bool roster_set_formats(struct roster *roster, struct message *message, struct diag *diag)
{
    struct formats *formats = formats_compile(buffer_slice(&message->bytes), diag);

    if (!formats)
        return false;
    retire(roster, roster->formats, destroy_formats);
    roster->formats = formats;
    return true;
}

static bool add_address(void *target, const char *text, struct diag *diag)
{
    struct roster *roster = target;

    roster->addresses =
        xreallocarray(roster->addresses, roster->address_count + 1, sizeof(struct address));
    return address_parse(slice_of(text), &roster->addresses[roster->address_count++]) ||
           diag_quote(diag, slice_of(text), "is not an address");
}

bool roster_set_machine(struct roster *roster, struct message *message, struct diag *diag)
{
    roster->address_count = roster->metrics.count = 0;
    return document_each(message->json, "addresses", add_address, roster, diag) &&
           document_each(message->json, "metrics", ports_add_text, &roster->metrics, diag);
}

const struct world *roster_snapshot(struct roster *roster)
{
    struct machine machine = {.addresses = roster->addresses,
                              .address_count = roster->address_count,
                              .listeners = roster->metrics.at,
                              .listener_count = roster->metrics.count,
                              .synthetic = roster->settings->synthetic};

    retire(roster, roster->world, snapshot_free);
    roster->world = snapshot_build(&roster->members, &roster->doors, &machine, roster->formats);
    return roster->world;
}

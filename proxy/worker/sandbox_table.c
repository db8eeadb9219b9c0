#include "proxy/worker/sandbox_table.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "api/models/price.h"
#include "common/store/json_file.h"
#include "proxy/sandbox/budget.h"
#include "proxy/sandbox/known_api_ids.h"
#include "proxy/sandbox/shared_limits.h"
#include "proxy/sandbox/synthetic_addresses.h"
#include "proxy/worker/snapshot_builder.h"
#include "secrets/leak_patterns.h"
#include "secrets/secrets.h"

enum { LARGE_POLICY_BYTES = 1 << 20 };

/* Something that the sandbox table has let go of, and that the workers may still be reading. */
struct retired_object {
    void *object;
    void (*destroy)(void *object);
    struct retired_object *next;
};

struct sandbox_table {
    const struct settings *settings;
    struct table rows;    /* by name */
    struct table sockets; /* by id */
    struct address *addresses;
    size_t address_count;
    struct ports metrics;
    struct leak_patterns *leak_patterns;
    struct shared_limits *shared_limits;
    json_t *prices;
    struct snapshot *snapshot;
    struct retired_object *retirees;
    uint64_t generation; /* the last that a row was given */
};

struct sandbox_table *sandbox_table_new(const struct settings *settings)
{
    struct sandbox_table *table = xcalloc(1, sizeof(*table));

    table->settings = settings;
    return table;
}

static void retire(struct sandbox_table *table, void *object, void (*destroy)(void *object))
{
    if (!object)
        return;

    struct retired_object *retired_object = xmalloc(sizeof(*retired_object));

    *retired_object = (struct retired_object){object, destroy, table->retirees};
    table->retirees = retired_object;
}

void sandbox_table_collect(struct sandbox_table *table)
{
    for (struct retired_object *retired_object; (retired_object = table->retirees);
         free(retired_object)) {
        table->retirees = retired_object->next;
        retired_object->destroy(retired_object->object);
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

static void destroy_leak_patterns(void *leak_patterns)
{
    leak_patterns_free(leak_patterns);
}

static void destroy_socket(void *listening)
{
    close(((struct listen_socket *)listening)->fd);
    free(listening);
}

static void destroy_row(void *object)
{
    struct sandbox_row *row = object;

    usage_counters_close(row->runtime.account);
    known_ids_free(row->runtime.known_ids);
    if (row->runtime.synthetic_addresses)
        synthetic_addresses_close(row->runtime.synthetic_addresses);
    if (row->policy)
        policy_free(row->policy);
    secrets_free(row->secrets);
    free(row->sockets);
    free(row->spec);
    free(row->sandbox);
    free(row);
}

void sandbox_table_free(struct sandbox_table *table)
{
    size_t cursor = 0;

    for (struct sandbox_row *row; (row = table_next(&table->rows, &cursor));)
        row->runtime.account->shared = table->shared_limits != NULL;
    retire(table, table->shared_limits, shared_limits_unmap);
    retire(table, table->snapshot, snapshot_free);
    sandbox_table_collect(table);
    table_free(&table->rows, destroy_row);
    table_free(&table->sockets, destroy_socket);
    leak_patterns_free(table->leak_patterns);
    json_decref(table->prices);
    free(table->addresses);
    free(table);
}

static void touch(struct sandbox_table *table, struct sandbox_row *row)
{
    row->generation = ++table->generation;
}

static void touch_all(struct sandbox_table *table)
{
    size_t cursor = 0;

    for (struct sandbox_row *row; (row = table_next(&table->rows, &cursor));)
        touch(table, row);
}

void sandbox_table_touch(struct sandbox_table *table, const char *name)
{
    struct sandbox_row *row = table_get(&table->rows, slice_of(name));

    if (row)
        touch(table, row);
}

void sandbox_table_follow_clock(struct sandbox_table *table, int64_t then_ms, int64_t now_ms)
{
    size_t cursor = 0;

    for (struct sandbox_row *row; (row = table_next(&table->rows, &cursor));)
        if (row->policy &&
            policy_next_expiry(row->policy, then_ms) != policy_next_expiry(row->policy, now_ms))
            touch(table, row);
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

static struct listen_socket *join_socket(struct sandbox_table *table, const json_t *json,
                                         struct message *message, struct diag *diag)
{
    uint64_t id = id_in(json);
    struct listen_socket *listening = table_get(&table->sockets, id_key(&id));

    if (!listening) {
        int fd = take_fd(message, json_object_get(json, "fd"), diag);

        if (fd < 0)
            return NULL;
        listening = xmalloc(sizeof(*listening));
        *listening = (struct listen_socket){
            .id = id, .kind = listener_kind_from_name(message_text(json, "kind")), .fd = fd};
        if (json_object_get(json, "address"))
            endpoint_parse(slice_of(message_text(json, "address")), 0, &listening->address, NULL);
        table_put(&table->sockets, id_key(&listening->id), listening);
    }
    listening->users++;
    return listening;
}

static void leave_sockets(struct sandbox_table *table, struct sandbox_row *row)
{
    for (size_t i = 0; i < row->socket_count; i++)
        if (--row->sockets[i]->users == 0)
            retire(table, table_remove(&table->sockets, id_key(&row->sockets[i]->id)),
                   destroy_socket);
    free(row->sockets);
    row->sockets = NULL;
    row->socket_count = 0;
}

static bool set_sockets(struct sandbox_table *table, struct sandbox_row *row,
                        struct message *message, struct diag *diag)
{
    const json_t *list = json_object_get(message->json, "listeners");
    struct listen_socket **sockets =
        xcalloc(json_array_size(list) + 1, sizeof(struct listen_socket *));
    size_t count = 0;

    for (size_t i = 0; i < json_array_size(list); i++)
        if ((sockets[count] = join_socket(table, json_array_get(list, i), message, diag)))
            count++;
    leave_sockets(table, row);
    row->sockets = sockets;
    row->socket_count = count;
    return count == json_array_size(list);
}

static struct sandbox_row *find_row(const struct sandbox_table *table,
                                    const struct message *message, struct diag *diag)
{
    const char *name = message_text(message->json, "name");
    struct sandbox_row *row = table_get(&table->rows, slice_of(name));

    if (!row)
        diag_set(diag, "the sandbox %s is not loaded", name);
    return row;
}

bool sandbox_table_drop(struct sandbox_table *table, struct message *message, struct diag *diag)
{
    struct sandbox_row *row = find_row(table, message, diag);

    if (row) {
        leave_sockets(table, row);
        retire(table, table_remove(&table->rows, slice_of(row->name)), destroy_row);
    }
    return true;
}

static struct sandbox_row *add_row(struct sandbox_table *table, struct message *message,
                                   struct diag *diag)
{
    int fd = take_fd(message, json_object_get(message->json, "usage"), diag);
    struct usage_counters *account = fd < 0 ? NULL : usage_counters_open(fd, diag);

    if (!account)
        return NULL;
    /* Across a restart they belong to requests that another process is still serving. */
    if (!table->shared_limits)
        usage_file_count_holds(account->usage_file);

    struct sandbox_row *row = xcalloc(1, sizeof(*row));

    row->id = id_in(message->json);
    row->runtime.account = account;
    snprintf(row->name, sizeof(row->name), "%s", message_text(message->json, "name"));
    table_put(&table->rows, slice_of(row->name), row);
    return row;
}

static bool follow_usage_file(struct sandbox_row *row, struct message *message, struct diag *diag)
{
    const json_t *index = json_object_get(message->json, "usage");

    if (!index)
        return true;

    int fd = take_fd(message, index, diag);

    return fd >= 0 && usage_counters_replace_file(row->runtime.account, fd, diag);
}

static bool open_synthetic_addresses(const struct sandbox_table *table, struct sandbox_row *row,
                                     struct message *message, struct diag *diag)
{
    const json_t *index = json_object_get(message->json, "names");

    if (!index || row->runtime.synthetic_addresses)
        return true;

    int fd = take_fd(message, index, diag);

    if (fd < 0)
        return false;
    row->runtime.synthetic_addresses =
        synthetic_addresses_open(fd, &table->settings->synthetic, diag);
    return row->runtime.synthetic_addresses ||
           diag_prefix(diag, "sandboxes/%s/" SANDBOX_NAMES_FILE, row->name);
}

bool sandbox_table_put(struct sandbox_table *table, struct message *message, struct diag *diag)
{
    struct sandbox_row *row = find_row(table, message, NULL);
    bool is_new = !row;
    struct sandbox_spec spec;

    if (!sandbox_from_json(message_text(message->json, "name"),
                           json_object_get(message->json, "spec"), &spec, diag) ||
        (!row && !(row = add_row(table, message, diag))))
        return false;
    touch(table, row);
    row->runtime.account->temporary = spec.temporary;
    retire(table, row->spec, free);
    row->spec = memcpy(xmalloc(sizeof(spec)), &spec, sizeof(spec));
    return set_sockets(table, row, message, diag) &&
           (is_new || follow_usage_file(row, message, diag)) &&
           open_synthetic_addresses(table, row, message, diag);
}

static bool is_absent(const struct message *message)
{
    return json_is_true(json_object_get(message->json, "absent"));
}

bool sandbox_table_set_policy(struct sandbox_table *table, struct message *message,
                              struct diag *diag)
{
    struct sandbox_row *row = find_row(table, message, diag);

    if (!row)
        return false;

    struct policy *policy =
        is_absent(message) ? policy_empty() : policy_compile(buffer_slice(&message->bytes), diag);

    /* Parsing took many times what the policy keeps, and a refused one keeps nothing. */
    if (buffer_length(&message->bytes) > LARGE_POLICY_BYTES)
        malloc_trim(0);
    if (!policy)
        return false;
    touch(table, row);
    retire(table, row->policy, destroy_policy);
    row->policy = policy;
    return true;
}

bool sandbox_table_set_secrets(struct sandbox_table *table, struct message *message,
                               struct diag *diag)
{
    struct sandbox_row *row = find_row(table, message, diag);

    if (!row)
        return false;

    struct secrets *secrets = NULL;

    if (!is_absent(message) && !(secrets = secrets_compile(buffer_slice(&message->bytes), diag)))
        return false;
    touch(table, row);
    retire(table, row->secrets, destroy_secrets);
    row->secrets = secrets;
    row->secrets_known = true;
    return true;
}

bool sandbox_table_set_leak_patterns(struct sandbox_table *table, struct message *message,
                                     struct diag *diag)
{
    struct leak_patterns *leak_patterns =
        leak_patterns_compile(buffer_slice(&message->bytes), diag);

    if (!leak_patterns)
        return false;
    touch_all(table);
    retire(table, table->leak_patterns, destroy_leak_patterns);
    table->leak_patterns = leak_patterns;
    return true;
}

bool sandbox_table_share_limits(struct sandbox_table *table, struct message *message,
                                struct diag *diag)
{
    struct shared_limits *limits = NULL;

    if (json_is_true(json_object_get(message->json, "shared")) &&
        !(limits = shared_limits_map(message_take_fd(message, 0), diag)))
        return false;
    touch_all(table);
    retire(table, table->shared_limits, shared_limits_unmap);
    table->shared_limits = limits;
    return true;
}

static void destroy_prices(void *prices)
{
    json_decref(prices);
}

bool sandbox_table_set_prices(struct sandbox_table *table, struct message *message,
                              struct diag *diag)
{
    json_t *prices = prices_unpack(buffer_slice(&message->bytes));

    if (!prices)
        return diag_set(diag, "the package's " PRICES_FILE " is malformed; install it again");
    retire(table, table->prices, destroy_prices);
    table->prices = prices;
    return true;
}

static bool add_address(void *target, const char *text, struct diag *diag)
{
    struct sandbox_table *table = target;

    table->addresses =
        xreallocarray(table->addresses, table->address_count + 1, sizeof(struct address));
    return address_parse(slice_of(text), &table->addresses[table->address_count++]) ||
           diag_quote(diag, slice_of(text), "is not an address");
}

bool sandbox_table_set_machine(struct sandbox_table *table, struct message *message,
                               struct diag *diag)
{
    touch_all(table);
    table->address_count = table->metrics.count = 0;
    return json_file_each(message->json, "addresses", add_address, table, diag) &&
           json_file_each(message->json, "metrics", ports_add_text, &table->metrics, diag);
}

const struct snapshot *sandbox_table_snapshot(struct sandbox_table *table)
{
    struct machine machine = {.addresses = table->addresses,
                              .address_count = table->address_count,
                              .listeners = table->metrics.at,
                              .listener_count = table->metrics.count,
                              .synthetic = table->settings->synthetic};

    retire(table, table->snapshot, snapshot_free);
    table->snapshot = snapshot_build(&table->rows, &table->sockets, &machine, table->leak_patterns,
                                     table->shared_limits);
    table->snapshot->prices = table->prices;
    return table->snapshot;
}

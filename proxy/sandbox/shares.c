#include "proxy/sandbox/shares.h"

#include <stdlib.h>
#include <sys/resource.h>

enum {
    LOOKUPS_SIZE = 2048,
    LEAVES_SIZE = 3414, /* of which a sandbox alone gets 2,048 */
    LOG_QUEUE_SIZE = 4 * 1024 * 1024,
    CAPTURES_SIZE = 64 * 1024 * 1024,
    UNIDENTIFIED_LEAST = 64,
    ASSURED_PART = 16,

    /* For the loops, the other processes, the name servers and spare pipes. */
    PROCESS_DESCRIPTORS = 16,
    WORKER_DESCRIPTORS = 16,
};

static const struct {
    const char *name, *words, *cure;
} resources[RESOURCES] = {
    [RESOURCE_CONNECTIONS] = {"connections", "connections",
                              "limits.connections and limits.sandbox_connections set it"},
    [RESOURCE_REQUESTS] = {"requests", "requests in progress",
                           "limits.sandbox_connections sets it"},
    [RESOURCE_DESCRIPTORS] = {"descriptors", "file descriptors",
                              "the daemon's hard limit (ulimit -Hn) sets it"},
    [RESOURCE_UNIDENTIFIED] = {"unidentified", "connections that have not named a sandbox",
                               "the oldest gives way"},
    [RESOURCE_MEMORY] = {"memory", "memory for held bodies and slow peers",
                         "limits.buffered_bytes sets it"},
    [RESOURCE_LOOKUPS] = {"lookups", "name lookups", "its name servers may be slow"},
    [RESOURCE_LEAVES] = {"leaves", "cached certificates", "the oldest gives way"},
    [RESOURCE_CAPTURES] = {"captures", "memory for captures", "a capture is dropped"},
    [RESOURCE_LOG_QUEUE] = {"log_queue", "the log's queue", "the log may be slow"},
};

/* The table comes first, so that either pointer frees it. */
struct sized_table {
    struct share_table table;
    size_t descriptors; /* for traffic and listeners together */
};

static size_t less_or_none(size_t whole, size_t part)
{
    return whole > part ? whole - part : 0;
}

struct share_table *shares_new(const struct settings *settings)
{
    struct sized_table *sized = xcalloc(1, sizeof(*sized));
    struct resource_pool *pools = sized->table.pools;
    const struct size_limits *limits = &settings->limits;
    struct rlimit files = {0};

    getrlimit(RLIMIT_NOFILE, &files);
    sized->descriptors = less_or_none(files.rlim_cur < INT32_MAX ? files.rlim_cur : INT32_MAX,
                                      PROCESS_DESCRIPTORS + WORKER_DESCRIPTORS * settings->workers);

    /* By the rule they get three fifths of this, which is a fifth of all connections. */
    size_t unidentified =
        (limits->connections < sized->descriptors ? limits->connections : sized->descriptors) / 3 /
        settings->workers;

    pools[RESOURCE_CONNECTIONS].size = limits->connections;
    pools[RESOURCE_CONNECTIONS].most = limits->sandbox_connections;
    pools[RESOURCE_REQUESTS].size = limits->connections * limits->h2_streams;
    pools[RESOURCE_REQUESTS].most = limits->sandbox_connections;
    pools[RESOURCE_DESCRIPTORS].size = sized->descriptors;
    pools[RESOURCE_UNIDENTIFIED].size =
        unidentified > UNIDENTIFIED_LEAST ? unidentified : UNIDENTIFIED_LEAST;
    pools[RESOURCE_MEMORY].size = limits->buffered_bytes;
    pools[RESOURCE_MEMORY].assured = limits->buffered_bytes / ASSURED_PART;
    pools[RESOURCE_LOOKUPS].size = LOOKUPS_SIZE;
    pools[RESOURCE_LEAVES].size = LEAVES_SIZE;
    pools[RESOURCE_CAPTURES].size = CAPTURES_SIZE;
    pools[RESOURCE_LOG_QUEUE].size = LOG_QUEUE_SIZE;
    pools[RESOURCE_LOG_QUEUE].assured = LOG_QUEUE_SIZE / ASSURED_PART;
    share_init(&sized->table.nobody, &sized->table, SLICE(""));
    sized->table.recent = &sized->table.nobody;
    return &sized->table;
}

void shares_free(struct share_table *table)
{
    table_free(&table->by_name, free);
    free(table);
}

struct share *shares_named(struct share_table *table, struct slice name)
{
    name = slice_take(name, SANDBOX_NAME_MAX);
    if (name.length == 0)
        return &table->nobody;
    if (!table->recent->name[name.length] &&
        memcmp(table->recent->name, name.data, name.length) == 0)
        return table->recent;

    struct share *share = table_get(&table->by_name, name);

    if (!share) {
        share = xcalloc(1, sizeof(*share));
        share_init(share, table, name);
        table_put(&table->by_name, slice_of(share->name), share);
    }
    return table->recent = share;
}

/* What the share holds on this worker then counts in `everywhere`, and no longer where it did. */
static void count_in(struct share *share, atomic_size_t *everywhere)
{
    for (size_t resource = 0; resource < PROCESS_RESOURCES; resource++) {
        if (share->everywhere)
            share->everywhere[resource] -= share->used[resource];
        if (everywhere)
            everywhere[resource] += share->used[resource];
    }
    share->everywhere = everywhere;
}

struct share *shares_of(struct share_table *table, const struct sandbox *sandbox)
{
    if (!sandbox)
        return &table->nobody;

    struct share *share = shares_named(table, slice_of(sandbox->name));

    if (share->everywhere != sandbox->runtime->used)
        count_in(share, sandbox->runtime->used);
    share->sandbox_id = sandbox->id;
    return share;
}

static bool holds_anything(const struct share *share)
{
    for (size_t resource = 0; resource < RESOURCES; resource++)
        if (share->used[resource])
            return true;
    return share->pins > 0;
}

void shares_review(struct share_table *table, const struct snapshot *snapshot)
{
    size_t descriptors = CONTAINER_OF(table, struct sized_table, table)->descriptors;
    struct resource_pool *connections = &table->pools[RESOURCE_CONNECTIONS];
    struct share **unused = xcalloc(table->by_name.count + 1, sizeof(struct share *));
    size_t cursor = 0, count = 0;

    table->pools[RESOURCE_DESCRIPTORS].size = less_or_none(descriptors, snapshot->listener_count);
    /* A daemon with one sandbox has as many connections as its settings say. */
    connections->assured = snapshot->sandbox_count == 1 ? connections->size : 0;
    for (struct share *share; (share = table_next(&table->by_name, &cursor));) {
        if (!holds_anything(share))
            unused[count++] = share;
        else if (!snapshot_sandbox(snapshot, share->sandbox_id))
            count_in(share, NULL);
    }
    while (count)
        free(table_remove(&table->by_name, slice_of(unused[--count]->name)));
    free(unused);
    table->recent = &table->nobody;
}

bool shares_refuse(const struct share *share, enum resource resource, struct refusal *refusal)
{
    return refusal_set(refusal, REASON_OVERLOADED, "%s%s has used up its share of %s; %s",
                       *share->name ? "sandbox " : "this port", share->name,
                       resources[resource].words, resources[resource].cure);
}

bool shares_take(struct share *share, enum resource resource, size_t amount,
                 struct refusal *refusal)
{
    return share_take(share, resource, amount) || shares_refuse(share, resource, refusal);
}

bool shares_admit_connection(struct share *share, struct refusal *refusal)
{
    return shares_take(share, RESOURCE_CONNECTIONS, 0, refusal) &&
           shares_take(share, RESOURCE_DESCRIPTORS, 0, refusal);
}

static void add_to(json_t *object, const char *key, uint64_t amount)
{
    uint64_t sum = (uint64_t)json_integer_value(json_object_get(object, key)) + amount;

    json_object_set_new(object, key, json_integer(sum < INT64_MAX ? (json_int_t)sum : INT64_MAX));
}

json_t *shares_report_pool(json_t *report, const char *resource, const struct resource_pool *pool)
{
    json_t *row = json_object_get(report, resource);

    if (!row)
        json_object_set_new(report, resource, row = must(json_pack("{s{}}", "sandboxes")));
    add_to(row, "size", pool->size);
    add_to(row, "used", pool->used);
    add_to(row, "shortages", pool->shortages);
    return row;
}

void shares_report_sandbox(json_t *row, const char *sandbox, size_t used)
{
    if (used && *sandbox)
        add_to(json_object_get(row, "sandboxes"), sandbox, used);
}

void shares_report(const struct share_table *table, json_t *report)
{
    bool is_first = json_object_size(report) == 0;

    for (size_t resource = 0; resource < RESOURCES; resource++) {
        struct resource_pool pool = table->pools[resource];
        size_t cursor = 0;

        if (resource < PROCESS_RESOURCES && !is_first)
            pool.size = 0;

        json_t *row = shares_report_pool(report, resources[resource].name, &pool);

        for (const struct share *share; (share = table_next(&table->by_name, &cursor));)
            shares_report_sandbox(row, share->name, share->used[resource]);
    }
}

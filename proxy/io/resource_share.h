/* Counts what each sandbox holds of the resources that all of them draw on, and has the one rule
 * that keeps any from taking everything. proxy/sandbox/shares.h sizes the resources and finds a
 * sandbox's share; the counting is down here because streams and lookups do it. */
#pragma once

#include <stdatomic.h>
#include <sys/queue.h>

#include "common/store/sandbox.h"
#include "common/table.h"

enum resource {
    /* One pool for the whole process. */
    RESOURCE_CONNECTIONS,
    RESOURCE_REQUESTS, /* and tunnels, in progress */
    RESOURCE_DESCRIPTORS,
    /* A pool for each worker. */
    RESOURCE_UNIDENTIFIED, /* connections that have not named their sandbox */
    RESOURCE_MEMORY,
    RESOURCE_LOOKUPS,
    RESOURCE_LEAVES,
    RESOURCE_CAPTURES, /* being made, and queued */
    RESOURCE_LOG_QUEUE,
};

enum { PROCESS_RESOURCES = RESOURCE_DESCRIPTORS + 1, RESOURCES = RESOURCE_LOG_QUEUE + 1 };

/* One sandbox's part of one worker's table. It lives as long as it holds anything. */
struct share {
    struct share_table *table;
    size_t used[RESOURCES];    /* on this worker */
    atomic_size_t *everywhere; /* of the process's resources; NULL without a living sandbox */
    uint64_t sandbox_id;
    size_t pins; /* for whoever needs it to live while it holds nothing */

    TAILQ_HEAD(, closing) closing; /* its streams that their owners are done with, oldest first */
    size_t closing_count;
    uint64_t signer_turn; /* of the last leaf that it asked for */
    uint32_t slow_round;  /* for loop_defer_slow_fairly() */
    char name[SANDBOX_NAME_MAX + 1];
};

/* One for each worker. Only that thread uses it. */
struct share_table {
    struct resource_pool {
        size_t size, used;
        size_t most;    /* for one sandbox, whatever the rule allows; 0 for no such bound */
        size_t assured; /* for one sandbox, even when others have overdrawn the pool */
        uint64_t shortages;
    } pools[RESOURCES];
    struct table by_name;
    struct share *recent; /* the last one found by name */
    struct share nobody;  /* for clients without a sandbox; its name is empty */
};

extern atomic_size_t share_process_totals[PROCESS_RESOURCES];

/* The rule: a sandbox may hold up to one and a half times what is then left free. Alone, it gets
 * three fifths of a pool. `total` includes `mine`. */
static inline bool share_rule_allows(uint64_t mine, uint64_t total, uint64_t size)
{
    return total <= size && mine <= (size - total) + (size - total) / 2;
}

/* For what cannot be refused, such as bytes that have been read. It may overdraw the share. */
static inline void share_add(struct share *share, enum resource resource, size_t amount)
{
    share->used[resource] += amount;
    share->table->pools[resource].used += amount;
    if ((int)resource >= PROCESS_RESOURCES)
        return;
    share_process_totals[resource] += amount;
    if (share->everywhere)
        share->everywhere[resource] += amount;
}

static inline void share_return(struct share *share, enum resource resource, size_t amount)
{
    share_add(share, resource, 0 - amount);
}

/* What the sandbox holds of the pool. */
size_t share_used(const struct share *share, enum resource resource);

/* Whether the sandbox may hold `more` than it does. With 0, whether it is within its share. */
bool share_has_room(const struct share *share, enum resource resource, size_t more);
/* Whether it holds at most half of what it may, and so can afford what is merely useful. */
bool share_has_plenty(const struct share *share, enum resource resource);

/* Adds `amount` if there is room, and otherwise counts a shortage. */
bool share_take(struct share *share, enum resource resource, size_t amount);
void share_note_shortage(struct share *share, enum resource resource);

void share_move(struct share *from, struct share *to, enum resource resource, size_t amount);

/* Sets up a zeroed share. */
void share_init(struct share *share, struct share_table *table, struct slice name);

#include "proxy/io/resource_share.h"

enum { OVERDRAFT_MAX = 3 }; /* times a pool's size, beyond which nobody is assured of anything */

atomic_size_t share_process_totals[PROCESS_RESOURCES];

size_t share_used(const struct share *share, enum resource resource)
{
    if ((int)resource < PROCESS_RESOURCES && share->everywhere)
        return share->everywhere[resource];
    return share->used[resource];
}

bool share_has_room(const struct share *share, enum resource resource, size_t more)
{
    const struct resource_pool *pool = &share->table->pools[resource];
    size_t mine = share_used(share, resource) + more;
    size_t total =
        more + ((int)resource < PROCESS_RESOURCES ? share_process_totals[resource] : pool->used);

    if (pool->most && mine > pool->most)
        return false;
    if (share_rule_allows(mine, total, pool->size))
        return true;
    /* The last unit of a pool is of use to someone who has none. */
    return (mine <= 1 && total <= pool->size) ||
           (mine <= pool->assured && total / OVERDRAFT_MAX < pool->size);
}

bool share_has_plenty(const struct share *share, enum resource resource)
{
    return share_has_room(share, resource, share_used(share, resource));
}

void share_note_shortage(struct share *share, enum resource resource)
{
    share->table->pools[resource].shortages++;
}

/* It adds before it looks, so that two workers cannot both take the last place. */
bool share_take(struct share *share, enum resource resource, size_t amount)
{
    share_add(share, resource, amount);
    if (share_has_room(share, resource, 0))
        return true;
    share_return(share, resource, amount);
    share_note_shortage(share, resource);
    return false;
}

void share_move(struct share *from, struct share *to, enum resource resource, size_t amount)
{
    share_return(from, resource, amount);
    share_add(to, resource, amount);
}

void share_init(struct share *share, struct share_table *table, struct slice name)
{
    share->table = table;
    TAILQ_INIT(&share->closing);
    if (name.length)
        memcpy(share->name, name.data, slice_take(name, SANDBOX_NAME_MAX).length);
}

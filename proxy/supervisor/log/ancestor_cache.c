#include "proxy/supervisor/log/ancestor_cache.h"

#include <stdlib.h>

static void read_ancestors(const struct ancestor_cache *ancestor_cache, struct ancestors *ancestors)
{
    struct sandbox_spec chain[SANDBOX_DEPTH_MAX];
    size_t count = sandbox_load_chain(ancestor_cache->state, ancestors->names[0], chain, NULL);

    ancestors->changes = ancestor_cache->changes;
    if (count)
        ancestors->count = count;
    while (count-- > 0) {
        memcpy(ancestors->names[count], chain[count].name, sizeof(ancestors->names[count]));
        if (!chain[count].temporary)
            ancestors->lasting = ancestors->names[count];
    }
}

const struct ancestors *ancestors_of(struct ancestor_cache *ancestor_cache, struct slice sandbox)
{
    static const struct ancestors none;
    struct ancestors *ancestors = table_get(&ancestor_cache->known, sandbox);

    if (ancestors && ancestors->changes == ancestor_cache->changes)
        return ancestors;
    if (sandbox.length == 0 || sandbox.length > SANDBOX_NAME_MAX)
        return &none;
    if (!ancestors) {
        if (ancestor_cache->known.count >= SANDBOXES_MAX)
            ancestor_cache_free(ancestor_cache);
        ancestors = xmalloc(sizeof(*ancestors));
        *ancestors = (struct ancestors){.count = 1};
        memcpy(ancestors->names[0], sandbox.data, sandbox.length);
        table_put(&ancestor_cache->known, (struct slice){ancestors->names[0], sandbox.length},
                  ancestors);
    }
    read_ancestors(ancestor_cache, ancestors);
    return ancestors;
}

bool ancestors_includes(const struct ancestors *ancestors, const char *sandbox)
{
    for (size_t i = 0; i < ancestors->count; i++)
        if (strcmp(ancestors->names[i], sandbox) == 0)
            return true;
    return false;
}

struct slice ancestors_run_of(const struct ancestors *ancestors)
{
    return slice_of(ancestors->lasting == ancestors->names[0] ? NULL : ancestors->lasting);
}

void ancestor_cache_invalidate(struct ancestor_cache *ancestor_cache)
{
    ancestor_cache->changes++;
}

void ancestor_cache_free(struct ancestor_cache *ancestor_cache)
{
    table_free(&ancestor_cache->known, free);
}

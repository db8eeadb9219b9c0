#include "proxy/supervisor/log/ancestor_cache.h"

#include <stdio.h>
#include <stdlib.h>

static void read_ancestors(const struct ancestor_cache *ancestor_cache, struct ancestors *ancestors)
{
    struct sandbox_spec chain[SANDBOX_DEPTH_MAX];
    size_t count = sandbox_load_chain(ancestor_cache->state, ancestors->names[0], chain, NULL);

    ancestors->changes = ancestor_cache->changes;
    if (count) {
        ancestors->count = count;
        ancestors->removed = false;
        attribution_read(&ancestors->attribution, ancestor_cache->state, chain, count);
    }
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
        if (ancestor_cache->known.count >= SANDBOXES_MAX + REMOVED_KEPT)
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

static void ancestors_free(void *ancestors)
{
    attribution_free(&((struct ancestors *)ancestors)->attribution);
    free(ancestors);
}

void ancestor_cache_remove(struct ancestor_cache *ancestor_cache, const char *sandbox)
{
    char *place = ancestor_cache->removed[ancestor_cache->removals++ % REMOVED_KEPT];
    struct ancestors *ancestors = table_get(&ancestor_cache->known, slice_of(place));

    if (ancestors && ancestors->removed && strcmp(place, sandbox) != 0)
        ancestors_free(table_remove(&ancestor_cache->known, slice_of(place)));
    snprintf(place, SANDBOX_NAME_MAX + 1, "%s", sandbox);
    if ((ancestors = table_get(&ancestor_cache->known, slice_of(sandbox))))
        ancestors->removed = true;
}

void ancestor_cache_invalidate(struct ancestor_cache *ancestor_cache)
{
    ancestor_cache->changes++;
}

void ancestor_cache_free(struct ancestor_cache *ancestor_cache)
{
    table_free(&ancestor_cache->known, ancestors_free);
}

#include "proxy/supervisor/lineage.h"

#include <stdlib.h>

const struct lineage *lineage_of(struct lineages *lineages, struct slice sandbox)
{
    static const struct lineage none;
    struct lineage *lineage = table_get(&lineages->known, sandbox);

    if (lineage)
        return lineage;
    if (sandbox.length == 0 || sandbox.length > SANDBOX_NAME_MAX)
        return &none;
    if (lineages->known.count >= SANDBOXES_MAX)
        lineages_forget(lineages);
    lineage = xcalloc(1, sizeof(*lineage));
    memcpy(lineage->names[0], sandbox.data, sandbox.length);
    table_put(&lineages->known, (struct slice){lineage->names[0], sandbox.length}, lineage);

    struct sandbox_spec chain[SANDBOX_DEPTH_MAX];
    size_t count = sandbox_exists(lineages->state, lineage->names[0])
                       ? sandbox_load_chain(lineages->state, lineage->names[0], chain, NULL)
                       : 0;

    for (size_t i = 0; i < count; i++) {
        if (i > 0)
            memcpy(lineage->names[i], chain[i].name, sizeof(lineage->names[i]));
        if (!lineage->lasting && !chain[i].temporary)
            lineage->lasting = lineage->names[i];
    }
    lineage->count = count ? count : 1;
    return lineage;
}

bool lineage_includes(const struct lineage *lineage, const char *sandbox)
{
    for (size_t i = 0; i < lineage->count; i++)
        if (strcmp(lineage->names[i], sandbox) == 0)
            return true;
    return false;
}

void lineages_forget(struct lineages *lineages)
{
    table_free(&lineages->known, free);
}

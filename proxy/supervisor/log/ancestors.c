#include "proxy/supervisor/log/ancestors.h"

#include <stdlib.h>

static void read_lineage(const struct lineages *lineages, struct lineage *lineage)
{
    struct sandbox_spec chain[SANDBOX_DEPTH_MAX];
    size_t count = sandbox_load_chain(lineages->state, lineage->names[0], chain, NULL);

    lineage->changes = lineages->changes;
    if (count)
        lineage->count = count;
    while (count-- > 0) {
        memcpy(lineage->names[count], chain[count].name, sizeof(lineage->names[count]));
        if (!chain[count].temporary)
            lineage->lasting = lineage->names[count];
    }
}

const struct lineage *lineage_of(struct lineages *lineages, struct slice sandbox)
{
    static const struct lineage none;
    struct lineage *lineage = table_get(&lineages->known, sandbox);

    if (lineage && lineage->changes == lineages->changes)
        return lineage;
    if (sandbox.length == 0 || sandbox.length > SANDBOX_NAME_MAX)
        return &none;
    if (!lineage) {
        if (lineages->known.count >= SANDBOXES_MAX)
            lineages_free(lineages);
        lineage = xmalloc(sizeof(*lineage));
        *lineage = (struct lineage){.count = 1};
        memcpy(lineage->names[0], sandbox.data, sandbox.length);
        table_put(&lineages->known, (struct slice){lineage->names[0], sandbox.length}, lineage);
    }
    read_lineage(lineages, lineage);
    return lineage;
}

bool lineage_includes(const struct lineage *lineage, const char *sandbox)
{
    for (size_t i = 0; i < lineage->count; i++)
        if (strcmp(lineage->names[i], sandbox) == 0)
            return true;
    return false;
}

struct slice lineage_run_of(const struct lineage *lineage)
{
    return slice_of(lineage->lasting == lineage->names[0] ? NULL : lineage->lasting);
}

void lineages_doubt(struct lineages *lineages)
{
    lineages->changes++;
}

void lineages_free(struct lineages *lineages)
{
    table_free(&lineages->known, free);
}

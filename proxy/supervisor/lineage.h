/* Which sandboxes a record's sandbox extends, read from the state directory and remembered. */
#pragma once

#include "common/sandbox.h"
#include "common/table.h"

struct lineage {
    char names[SANDBOX_DEPTH_MAX][SANDBOX_NAME_MAX + 1]; /* its own first */
    size_t count;
    const char *lasting; /* the first of them that is not temporary; NULL if it is unknown */
};

struct lineages {
    const struct state *state;
    struct table known;
};

/* Valid until the next call. */
const struct lineage *lineage_of(struct lineages *lineages, struct slice sandbox);
bool lineage_includes(const struct lineage *lineage, const char *sandbox);

/* For when sandboxes may have changed. It also frees the memory. */
void lineages_forget(struct lineages *lineages);

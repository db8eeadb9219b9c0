/* Which sandboxes a record's sandbox extends, read from the state directory and remembered. */
#pragma once

#include "common/store/sandbox.h"
#include "common/table.h"

struct lineage {
    char names[SANDBOX_DEPTH_MAX][SANDBOX_NAME_MAX + 1]; /* its own first */
    size_t count;
    const char *lasting; /* the first of them that is not temporary; NULL if it is unknown */
    uint64_t changes;    /* those of the set, when it was read */
};

struct lineages {
    const struct state *state;
    struct table known;
    uint64_t changes;
};

/* Valid until the next call. A sandbox that has gone keeps the lineage that it had, since its last
 * records come after that. */
const struct lineage *lineage_of(struct lineages *lineages, struct slice sandbox);
bool lineage_includes(const struct lineage *lineage, const char *sandbox);

/* The sandbox that a run was made from; empty for any other. */
struct slice lineage_run_of(const struct lineage *lineage);

/* For when sandboxes may have changed. */
void lineages_doubt(struct lineages *lineages);
void lineages_free(struct lineages *lineages);

/* What each record of a sandbox says about that sandbox, besides its name. Whoever writes the log
 * adds it, so it costs a worker nothing. */
#pragma once

#include "common/store/sandbox.h"
#include "log/record.h"

/* A zeroed one says nothing. */
struct attribution {
    char instance[SANDBOX_INSTANCE_SIZE];
    char *parent;    /* or NULL */
    char *ancestors; /* those above the parent, with spaces between; or NULL */
    char *labels;    /* its own and those that it inherits, as in a spec; or NULL */
};

/* Replaces it with that of `chain`, from sandbox_load_chain(). */
void attribution_read(struct attribution *attribution, const struct state *state,
                      const struct sandbox_spec *chain, size_t count);
/* The record then borrows from it. */
void attribution_apply(const struct attribution *attribution, struct record *record);
void attribution_free(struct attribution *attribution);

/* Whether the record is of a sandbox that extends this one, at any remove. */
bool record_is_below(const struct record *record, struct slice sandbox);
/* `label` is KEY=VALUE, or KEY for any value. */
bool record_has_label(const struct record *record, struct slice label);

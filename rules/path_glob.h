/* Request paths and the globs that match them. Servers disagree on what a path means, so a path
 * is judged in every way that one might read it. */
#pragma once

#include "common/buffer.h"
#include "common/diag.h"

enum { GLOB_MAX = 1024, READINGS_MAX = 128, READINGS_BYTES_MAX = 512 * 1024 };

/* True for nearly every path: it has just one reading, itself. */
bool path_is_plain(struct slice path);

struct readings {
    struct buffer text; /* one after another */
    uint32_t ends[READINGS_MAX];
    size_t count;
};

/* Fills zeroed `readings`; the first is the path as sent. False if there are too many to judge.
 * Free them either way. */
bool readings_of_path(struct readings *readings, struct slice path);
struct slice readings_at(const struct readings *readings, size_t index);
void readings_free(struct readings *readings);

/* Appends the canonical spelling of a glob. */
bool glob_spell(struct slice text, struct buffer *out, struct diag *diag);
/* The readings of a canonical glob. A reading of a path fits if it matches one of them. */
bool readings_of_glob(struct readings *readings, struct slice glob, struct diag *diag);

/* `*` stands for anything within a segment and `**` for anything at all. A `**` that is a whole
 * segment may also stand for no segment. */
bool glob_match(struct slice glob, struct slice path, bool ignore_case);

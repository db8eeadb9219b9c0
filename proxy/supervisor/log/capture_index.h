/* Which captures are on the disk, and which must go next. When they take too much, the sandbox that
 * has most gives up its oldest, so one that captures much cannot push out the others'. */
#pragma once

#include "common/table.h"
#include "log/capture.h"
#include "log/settings.h"

/* A capture counts as at least this part of the size that is kept, which bounds their number. */
enum { CAPTURES_MAX = 20000 };

/* Set the first two members and zero the rest. */
struct capture_index {
    const struct state *state;
    const struct log_settings *settings;
    struct table owners;
    uint64_t size;
};

/* Lists the files anew, and removes any that have long been half written. */
void capture_index_load(struct capture_index *index);
void capture_index_free(struct capture_index *index);

/* `name` is that of the sandbox whose folder has it. */
void capture_index_add(struct capture_index *index, const char *name, const struct log_hash *hash,
                       uint64_t size, int64_t time_ms);

/* Removes the files that are too old or too many, and appends the start of each one's hash, and a
 * space. */
void capture_index_prune(struct capture_index *index, int64_t now_ms, struct buffer *removed);

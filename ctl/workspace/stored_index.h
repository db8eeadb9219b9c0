/* A workspace's folder index between runs: its text is in the state directory, and its watch with
 * the daemon, if one is running. Without either, a walk is only slower. */
#pragma once

#include "common/store/state.h"
#include "ctl/workspace/folder_index.h"

/* A zeroed one has not been opened. */
struct stored_index {
    struct folder_index index;
    const struct state *state;
    char *path;
    struct slice mapped;
    int lender; /* the connection on which the watch was borrowed, or -1 */
};

void stored_index_open(struct stored_index *stored, const struct state *state,
                       const char *workspace, uid_t uid);
/* Call it after the last walk. */
void stored_index_save(struct stored_index *stored);
void stored_index_close(struct stored_index *stored);

/* What one sandbox had refused since some moment, for the closing summary of a run. */
#pragma once

#include "common/reason.h"
#include "common/store/state.h"

enum { BLOCKED_MAX = 1000 };

/* One destination refused for one reason. The texts are printable ASCII, and never NULL. */
struct blocked {
    char *destination; /* "evil.test", "db.test:5432", "192.0.2.7:123 (udp)" */
    enum reason reason;
    struct fix fix;
    uint64_t count;
    bool would_block; /* `policy audit` let it through */
};

struct blocked_list {
    struct blocked *items; /* the most frequent first */
    size_t count;
    uint64_t unlisted; /* refusals beyond BLOCKED_MAX destinations, or merged without a name */
};

/* The present end of the log. Unlike a time of day, it cannot jump. */
uint64_t blocked_mark(const struct state *state);

/* Reads the log from its end back to `mark`. The list is complete once the daemon has confirmed
 * the removal of the sandbox. Fails if the log goes to a stream. */
bool blocked_since(const struct state *state, const char *sandbox, uint64_t mark,
                   struct blocked_list *list, struct diag *diag);
void blocked_list_free(struct blocked_list *list);

/* Keeps a rule from outliving its duration when the clock is set back. A rule expires at a time on
 * the wall clock, so each such time in the stored policies is moved back with it. STATE/clock.json
 * holds what the clock said when they were last right. */
#pragma once

#include "common/store/state.h"

/* A smaller disagreement between two clocks is the time that it took to read them. */
enum { CLOCK_JUMP_MS = 1000 };

enum clock_reader {
    CLOCK_OF_DAEMON, /* never waits, and takes a jump forward for one that may be undone */
    CLOCK_OF_EDITOR, /* is about to write times by the clock as it is now */
};

/* The caller must hold no lock on changes. On failure, errno is EWOULDBLOCK if one is under way. */
bool rule_clock_follow(const struct state *state, enum clock_reader reader, struct diag *diag);

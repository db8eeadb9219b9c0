/* The locks on changes to the state directory. All are ranges of one empty file, so the whole of it
 * excludes every other. */
#pragma once

#include "common/store/state.h"

/* Opens that file. Closing the descriptor ends its locks. */
int change_lock_open(const struct state *state, struct diag *diag);

/* Locks a range, which reaches to the end if `length` is 0, and returns `fd`. On failure, or if
 * `fd` is -1, closes it and returns -1; without `wait`, errno is EWOULDBLOCK if it is taken. */
int change_lock(const struct state *state, int fd, off_t start, off_t length, bool wait,
                struct diag *diag);

/* Byte 0 stands for the set of sandboxes. Each sandbox has two bytes from this place on: one for
 * its spec and one for its policy. */
off_t change_lock_place(const char *sandbox);

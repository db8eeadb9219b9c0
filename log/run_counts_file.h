/* A run's counts in the folder of its sandbox, where they outlast the daemon. */
#pragma once

#include "common/store/state.h"
#include "log/run_counts.h"

/* Empty counts if there is no such file. */
struct run_counts *run_counts_file_read(const struct state *state, const char *sandbox);
/* A failure is not reported: the daemon still has the counts. */
void run_counts_file_write(const struct state *state, const char *sandbox,
                           const struct run_counts *counts);

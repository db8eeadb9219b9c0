/* The file of `run --summary-file`. It may lie where the command can write, so it is made only when
 * the command has ended, and never through a link that the command left. */
#pragma once

#include "common/diag.h"
#include "ctl/run/summary.h"

/* A zeroed one is none. */
struct summary_file {
    char *folder, *name; /* the folder's path had no links before the command ran */
    FILE *stream;        /* instead, for a device or a pipe */
};

/* Checks that it can be written, and removes the summary of an earlier run. */
bool summary_file_open(struct summary_file *file, const char *path, struct diag *diag);
/* True if there is none. */
bool summary_file_write(const struct summary_file *file, const struct run_summary *summary,
                        struct diag *diag);
void summary_file_close(struct summary_file *file);

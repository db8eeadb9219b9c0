/* Runs another program to its end, and collects what it prints. */
#pragma once

#include "common/buffer.h"
#include "common/diag.h"

struct program {
    const char *path;             /* looked for on PATH if it has no slash */
    const char *const *argv;      /* ends with NULL */
    const char *const *variables; /* NULL for the caller's */
    const char *directory;        /* NULL for the caller's */
    struct slice input;
    struct buffer *output, *errors; /* each may be NULL */
};

/* Returns its exit status, or 128 and the signal that ended it. If it could not be run, returns -1
 * with a diagnostic, and errno is ENOENT if it is not installed. */
int program_run(const struct program *program, struct diag *diag);

/* Where the audit log goes and how much of it is kept: the "log" object of egressd.json. */
#pragma once

#include <jansson.h>
#include <stdint.h>
#include <sys/types.h>

#include "common/diag.h"

struct log_settings {
    char *file;             /* "file": a path, "-" for standard output, NULL for the usual place */
    uint64_t rotate_bytes;  /* "rotate_size": 64 MiB; 0 never rotates */
    uint64_t keep_bytes;    /* "keep_size", of all files together: 1 GiB; 0 keeps all */
    int64_t keep_ms;        /* "keep_for": 90 days; 0 keeps all */
    bool allow_gaps;        /* "allow_gaps": traffic goes on while the log cannot be written */
    bool queries;           /* "queries": paths are logged with their query */
    uint64_t capture_bytes; /* "capture_size", of all captures together: 256 MiB */
    int64_t capture_ms;     /* "capture_for": 7 days; 0 for no bound */
    bool shared;            /* "log_group", which stands beside that object, is set ... */
    gid_t group;            /* ... to this */
};

/* `value` is that object, a string that stands for {"file": ...}, or NULL for the defaults. The
 * diagnostic names the key at fault. The settings must be freed whatever the result. */
bool log_settings_parse(const json_t *value, struct log_settings *settings, struct diag *diag);
/* Takes the name or the number of a group. Fits json_file_each(). */
bool log_settings_set_group(void *log_settings, const char *group, struct diag *diag);
void log_settings_free(struct log_settings *settings);

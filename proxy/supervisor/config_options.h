/* The single settings of egressd: their names as a flag and as a key, and how each is read. */
#pragma once

#include "proxy/supervisor/config.h"

struct setting {
    const char *flag; /* without its dashes; NULL if only the file can set it */
    const char *key;  /* in the settings file; NULL if only a flag can set it */
    const char *value, *help;
    bool (*take)(void *config, const char *text, struct diag *diag);
    bool repeats;
};

/* Ends with a zeroed entry. */
extern const struct setting options[];

/* Sets the timeouts and the size limits from the file's objects of those names, or by default. */
bool options_read_bounds(struct settings *settings, const json_t *file, struct diag *diag);

/* `path` as seen from the settings file, while that is being read. The caller frees it. */
char *options_locate(const struct config *config, const char *path);

/* Reads and writes the syntax of git-config(1). It follows no includes. */
#pragma once

#include "common/buffer.h"

struct git_setting {
    char *key;         /* as `git config --list` prints it: "remote.origin.url" */
    char *value;       /* NULL for a name alone, which means true */
    size_t start, end; /* its place in the text */
    size_t header;     /* where the header of its section starts */
};

/* A zeroed one is empty. */
struct git_config {
    struct git_setting *at;
    size_t count;
};

/* False, and empty, for a text that git would refuse or that has a NUL. */
bool git_config_parse(struct slice text, struct git_config *config);
void git_config_free(struct git_config *config);

/* Appends a line, after a header unless `previous`, which may be NULL, is of the same section. */
void git_config_write(struct buffer *out, const struct git_setting *setting,
                      const struct git_setting *previous);

/* Whether the key fits one of the globs, which end with NULL. */
bool git_setting_matches(const struct git_setting *setting, const char *const *globs);

/* The value as an absolute path: a relative one starts from `folder`, and ~/ is `home`. NULL if it
 * has none. The caller frees it. */
char *git_setting_path(const struct git_setting *setting, const char *folder, const char *home);

/* The keys whose value is a file of further settings. */
extern const char *const git_include_keys[];

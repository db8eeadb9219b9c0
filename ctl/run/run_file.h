/* Flags of `run` written as JSON, as in a project file or an agent's profile. Each flag in the
 * tables of `run` is a key, with `_` for `-`, so a new flag needs no code here. "default", "rules"
 * and "limits" are as in policy.json. Nothing here touches the disk. */
#pragma once

#include <jansson.h>

#include "ctl/cli/command.h"

enum { RUN_FILE_VERSION = 1, RUN_FILE_MAX_BYTES = 1 << 20, RUN_FILE_VALUES_MAX = 4096 };

/* Owns its members. A zeroed one is empty. */
struct run_file {
    char *name;   /* for messages */
    char *text;   /* as UTF-8 */
    size_t start; /* of the object in it */
    json_t *json;
    json_t *policy; /* its "default", "rules" and "limits" */

    /* As if they had been typed: each option of a rule comes after that rule. */
    struct argument *arguments;
    const char **keys; /* for each argument, the key of `json` that it stands under */
    size_t count;
};

/* The diagnostic gives the name, the line and the key. Call run_file_free() even if it fails. */
bool run_file_parse(struct run_file *file, const char *name, struct slice bytes, struct diag *diag);
/* The same for an object within a larger file, which starts at `start` in its `text`. */
bool run_file_adopt(struct run_file *file, const char *name, struct slice text, struct slice start,
                    json_t *json, struct diag *diag);
bool run_file_check_version(const json_t *json, struct diag *diag);
void run_file_free(struct run_file *file);

/* Puts the name, and the line of `key`, before the diagnostic. Returns false. */
bool run_file_blame(const struct run_file *file, const char *key, struct diag *diag);

/* Gives an argument a value that it takes over, or removes it if that is NULL. */
void run_file_replace(struct run_file *file, size_t index, char *value);

/* Below, `files` ends with NULL. */

/* The invocation with the files' arguments before its own. The caller frees `arguments`. */
struct invocation run_files_join(const struct run_file *const *files,
                                 const struct invocation *invocation);
/* If the diagnostic starts with a flag that came from a file, adds the place. Returns its text. */
const char *run_files_blame(const struct run_file *const *files,
                            const struct invocation *invocation, struct diag *diag);
/* NULL if `run` has no flag of this name. */
const struct flag *run_flag_named(struct slice name);

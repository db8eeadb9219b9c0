/* Strict reading of the small JSON files that people edit. Each diagnostic names the key. */
#pragma once

#include <jansson.h>

#include "common/diag.h"
#include "common/store/state.h"

enum { DOCUMENT_MAX_BYTES = 1 << 20 };

/* Parsing takes up to 75 times a text's size, so what it may hold is bounded too. */
enum { DOCUMENT_MAX_CONTAINERS = 1000000, DOCUMENT_MAX_VALUES = 3000000 };
bool json_file_check_size(struct slice text, struct diag *diag);

/* A JSON object without repeated keys, from the bytes of a text file. NULL on failure, with the
 * line and the column. */
json_t *json_file_parse(struct slice bytes, struct diag *diag);

/* The same from a file of the state directory, whose path the diagnostic then starts with. On
 * failure errno is ENOENT if there is no such file. */
json_t *json_file_load(const struct state *state, const char *path, struct diag *diag);

/* Replaces such a file, indented for people. */
bool json_file_save(const struct state *state, const char *path, const json_t *object,
                    enum durability durability, struct diag *diag);

/* Fails if "version" is there and is anything but 1. */
bool json_file_check_version(const json_t *object, struct diag *diag);
/* Fails unless this is an object whose keys are all among `known`, which has ", " between them. */
bool json_file_check_keys(json_t *object, const char *known, struct diag *diag);

/* These leave `*value` alone if the key is missing. The text stays the object's. */
bool json_file_flag(const json_t *object, const char *key, bool *value, struct diag *diag);
bool json_file_text(const json_t *object, const char *key, const char **value, struct diag *diag);

/* Calls `take` for the string at `key`, or for each string of the list there. */
bool json_file_each(const json_t *object, const char *key,
                    bool (*take)(void *target, const char *text, struct diag *diag), void *target,
                    struct diag *diag);

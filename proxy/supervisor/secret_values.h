/* The values that are not in a file of secrets: what commands have printed, which stays in memory,
 * and the tokens of logins. `entry` is a secret as its file has it. */
#pragma once

#include <jansson.h>

#include "common/store/sandbox.h"

/* Set `state`, and zero the rest. */
struct secret_values {
    const struct state *state;
    json_t *held; /* by sandbox and name */
};

void secret_values_free(struct secret_values *values);
void secret_values_forget(struct secret_values *values, const char *sandbox);

/* Equal for two entries if a value of one is a value of the other. The caller frees it. */
json_t *secret_values_source(const json_t *entry);

/* The secret's "current" (see secrets/secrets.h), which the caller frees, or NULL. */
json_t *secret_values_get(const struct secret_values *values, const char *sandbox, const char *name,
                          const json_t *entry);
/* False if a login's tokens could not be written. They are then used from memory. */
bool secret_values_put(struct secret_values *values, const char *sandbox, const char *name,
                       const json_t *entry, json_t *current, struct diag *diag);

/* Returns the text of a sandbox's secrets with their current values, which the caller frees, or
 * NULL if none of them takes any. Forgets the values of those that the text no longer has. */
char *secret_values_fill(struct secret_values *values, const struct sandbox_spec *spec,
                         struct slice text);

/* Where `secret set` gets a secret's value from. */
#pragma once

#include <jansson.h>

#include "ctl/cli/command.h"

/* Sets `*source` to what secret_document_put_source() takes, which the caller frees. It is NULL if
 * the command only changes the settings of a stored secret. Returns an exit status. */
int secret_source_read(const struct invocation *invocation, json_t **source, struct diag *diag);

/* Applies --in-query and --ttl to `source`, or else keeps them from `old`, which may be NULL. */
bool secret_source_add_settings(const struct invocation *invocation, json_t *source,
                                const json_t *old, struct diag *diag);

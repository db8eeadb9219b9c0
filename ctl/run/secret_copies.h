/* A secret's value in a variable of another name, such as HEADER="Bearer $KEY". It would reach the
 * command beside the placeholder that is meant to keep it out. */
#pragma once

#include <jansson.h>

#include "ctl/cli/command.h"

/* Adds to `variables` each such variable, with the placeholder where the value was. The secrets are
 * those of `granted`, a document or NULL, and those stored for the sandbox and its ancestors. What
 * `changes` sets or removes, --env included, is left alone. */
void secret_copies_replace(json_t *variables, const json_t *changes, const json_t *granted,
                           const struct invocation *flags);

/* A new list of the values of those secrets. */
json_t *secret_copies_values(const json_t *granted, const struct invocation *flags);

/* A run's command as the log shows it. The log holds no credentials and no queries, and a command
 * line may have both. */
#pragma once

#include <jansson.h>

#include "ctl/run/options.h"

/* The words, quoted for a shell, with *** for the user and the query of a URL, for what
 * ctl/run/typed_credentials.h finds, and for each word that holds a secret, a variable that
 * `changes` removes, or a known kind of token. `granted` is the run's document of secrets, or NULL.
 * The caller frees the result. */
char *logged_command(const struct run_options *options, json_t *changes, const json_t *granted);

/* The tokens of an --oauth secret: sandboxes/SANDBOX/logins/NAME.json. The supervisor writes it, so
 * it is apart from the file of secrets, for whose lock the supervisor cannot wait. It names the
 * secret's refresh placeholder, so a later secret of the same name never inherits it. `entry` is
 * the secret as that file has it. */
#pragma once

#include <jansson.h>

#include "common/store/state.h"

/* The login's "current" (see secrets.h), which the caller frees. NULL if there is none. */
json_t *login_file_load(const struct state *state, const char *sandbox, const char *name,
                        const json_t *entry);
bool login_file_save(const struct state *state, const char *sandbox, const char *name,
                     const json_t *entry, json_t *tokens, struct diag *diag);
bool login_file_remove(const struct state *state, const char *sandbox, const char *name,
                       struct diag *diag);

/* What the command of a --from-command secret prints. */
#pragma once

#include "secrets/secrets.h"

/* Returns the secret's new "current" (see secrets.h), or NULL. With `aws` the output is that of a
 * credential_process, whose expiry may shorten `ttl_ms`. The diagnostic quotes none of it. */
json_t *command_output_read(struct slice output, bool aws, int64_t ttl_ms, struct diag *diag);

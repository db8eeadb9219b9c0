/* The operation "command": runs `command` with sh -c, in the root folder and with no input, for at
 * most `timeout_ms`. The reply's `output` is what it printed, in base64. If it failed, the reply
 * has an `error`, which quotes neither the command nor its output. Its standard error is the
 * daemon's. */
#pragma once

#include "common/control/message.h"

json_t *run_command(const struct message *request);

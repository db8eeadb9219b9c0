/* The launcher process. For each socket that the supervisor sends it, it starts egressd-helper with
 * that socket as standard input; or for "restart", egressd as it was started itself. No request can
 * choose another program, or an argument. */
#pragma once

#include "proxy/supervisor/config.h"
#include "proxy/supervisor/system_service.h"

#define HELPER_PROGRAM "egressd-helper"

/* Returns the exit status, once `supervisor` is closed. */
int launcher_run(int supervisor, const struct service_user *user, const struct config *config);

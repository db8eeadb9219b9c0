/* The launcher process. For each socket that the supervisor sends it, it starts egressd-helper with
 * that socket as standard input. It reads nothing else, so no request can choose the program. */
#pragma once

#include "proxy/supervisor/system_service.h"

#define HELPER_PROGRAM "egressd-helper"

/* Returns the exit status, once `supervisor` is closed. */
int launcher_run(int supervisor, const struct service_user *user, bool confined);

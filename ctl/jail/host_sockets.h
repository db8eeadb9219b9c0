/* Finds the host's Unix sockets. One with a path can be reached from any network namespace. */
#pragma once

#include "common/diag.h"
#include "ctl/jail/paths.h"

/* Adds the paths at which sockets may be: those bound in the caller's network namespace, those
 * mounted into it from another, and those that well-known variables name. */
bool sockets_list(struct paths *sockets, struct diag *diag);

/* Finds out whose process listens on a TCP port, without connecting to it. */
#pragma once

#include "common/net/address.h"

/* The name of that user, which the caller frees; or NULL if nothing listens there. */
char *port_owner(const struct endpoint *endpoint);

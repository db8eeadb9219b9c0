/* Where the client of an accepted connection meant to go, before any firewall redirected it. */
#pragma once

#include "common/net/address.h"

/* `original` is `arrival`, the socket's own address, unless the connection was redirected. */
bool original_destination(int fd, struct endpoint *arrival, struct endpoint *original);

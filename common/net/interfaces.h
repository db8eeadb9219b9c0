/* The addresses of this machine's network interfaces. */
#pragma once

#include "common/net/address.h"

/* Sets `*addresses` to an array, without repeats, that the caller frees. It asks the kernel over
 * netlink, so a confined process must be told the result instead. */
bool interfaces_addresses(struct address **addresses, size_t *count, struct diag *diag);

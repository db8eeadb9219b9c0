/* The synthetic addresses that one sandbox's DNS lookups were given. Shared by the workers, and
 * kept in a file, so that an address never comes to mean another host. */
#pragma once

#include "common/host.h"

/* Takes over `fd`, the sandbox's names file, which may be empty. */
struct names *names_open(int fd, const struct cidr *range, struct diag *diag);
void names_close(struct names *names);

/* The name that was given `address`. False for the sinkhole, for an address never handed out, and
 * if `names` is NULL. */
bool names_find(struct names *names, const struct address *address, struct host *name);

/* The synthetic addresses that one sandbox's DNS lookups were given. Shared by the workers, and
 * kept in a file, so that an address never comes to mean another host. */
#pragma once

#include "common/net/host.h"

enum { NAMES_MAX = 65536, DENIED_NAMES_MAX = 4096, NAMES_FILE_MAX = 4 << 20 };

/* Takes over `fd`, the sandbox's names file, which may be empty and is open to read and write. It
 * is closed on failure too. Addresses given out of an earlier range keep their meaning. */
struct synthetic_addresses *synthetic_addresses_open(int fd, const struct cidr *range,
                                                     struct diag *diag);
void synthetic_addresses_close(struct synthetic_addresses *synthetic_addresses);

/* The name that was given `address`. False for the sinkhole, for an address never handed out, and
 * if `synthetic_addresses` is NULL. */
bool synthetic_addresses_find(struct synthetic_addresses *synthetic_addresses,
                              const struct address *address, struct host *name);

/* The address of `name`, which is in the file by the time that it is returned. False if there is
 * no room for another name, in the range, in the table or on the disk. */
bool synthetic_addresses_assign(struct synthetic_addresses *synthetic_addresses,
                                const struct host *name, struct address *address);

/* The same for a name that is denied, so that a connection to it can be told from others. False
 * unless nearly all the room is still free for names that are allowed. */
bool synthetic_addresses_assign_denied(struct synthetic_addresses *synthetic_addresses,
                                       const struct host *name, struct address *address);

/* The one address that stands for no name. */
struct address synthetic_addresses_sinkhole(const struct synthetic_addresses *synthetic_addresses);

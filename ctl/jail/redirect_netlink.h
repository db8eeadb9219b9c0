/* Hands the rules of ctl/jail/redirect.h straight to the kernel's nf_tables. To start nft for that
 * would be a fifth of the work of starting a run. */
#pragma once

#include <stdbool.h>

/* All of them are loaded, or none. */
bool redirect_netlink_load(void);

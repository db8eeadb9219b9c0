/* Runs the firewall tools: nft, iptables-restore and their kin. */
#pragma once

#include "common/buffer.h"
#include "common/diag.h"

/* The tool's path, from PATH or else the sbin folders, or NULL. The caller frees it. */
char *netfilter_find(const char *name);

struct netfilter_call {
    const char *const *argv; /* the tool's name and its arguments; ends with NULL */
    struct slice input;
    struct buffer *output; /* receives its standard output, unless NULL; freed on failure */
    bool private_network;  /* so legacy iptables needs no part in the host's lock */
};

/* Waits for the tool, which gets none of the caller's variables. If it fails, the diagnostic has
 * what it said, and errno is ENOENT if it is not installed. */
bool netfilter_run(const struct netfilter_call *call, struct diag *diag);

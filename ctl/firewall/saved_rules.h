/* The copy of each firewall that outlasts a reboot and a flush: an nft script, which a unit loads
 * before any service starts, and nftables.service in one transaction with the host's own rules.
 * Root runs these scripts, so they are in /etc/egressd/firewall, out of the daemon's reach. */
#pragma once

#include "ctl/firewall/backend.h"

/* Both do nothing unless systemd runs this machine and this is its network namespace. */

/* Saves the plan, or else forgets the subject's earlier one: only nft's can be loaded that way, and
 * none for a cgroup, which does not exist that early. */
bool saved_rules_update(const struct rule_plan *plan, const struct backend *backend,
                        struct diag *diag);
bool saved_rules_forget(const char *id, struct diag *diag);

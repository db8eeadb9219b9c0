/* What a daemon knows of a sandbox that the next could not read from its files: a run's listeners
 * and secrets, a change that could not be stored, and what stays in force while a file is at fault.
 */
#pragma once

#include "proxy/supervisor/sandbox_registry.h"

/* A new "sandbox" message. It also saves the counts of a run. */
json_t *sandbox_handover_describe(struct sandbox_entry *entry);

/* Makes the entry, before the registry's first reload and after its sockets have been inherited. */
void sandbox_handover_restore(struct registry *registry, const json_t *json,
                              struct completion *completion);

/* False if a sandbox that the daemon before served without a fault now has one. */
bool sandbox_handover_check(const struct registry *registry, struct diag *diag);

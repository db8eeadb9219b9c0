/* The stored secrets that a run has borrowed with --secret follow the originals: a new value
 * applies to the run at once, and a secret that is removed is taken from it. */
#pragma once

#include "proxy/supervisor/sandbox_entry.h"

/* Call it when the secrets of the sandbox that `entry` extends may have changed. It does nothing
 * for a sandbox that has borrowed none. */
void borrowed_secrets_follow(struct sandbox_entry *entry, struct completion *completion);

/* The same for a document of secrets that is yet to be sent. True if it borrows any. */
bool borrowed_secrets_renew(const struct sandbox_entry *entry, json_t *document);

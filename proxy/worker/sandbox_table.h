/* The proxy process's copy of the sandboxes. The supervisor's messages edit it, and the workers see
 * none of that until the next snapshot. Only the main thread uses it. */
#pragma once

#include "common/control/message.h"
#include "proxy/sandbox/settings.h"
#include "proxy/sandbox/snapshot.h"

struct roster;

struct roster *roster_new(const struct settings *settings);
/* The workers must have stopped. */
void roster_free(struct roster *roster);

/* Adds or updates the sandbox "name": its "id", "spec" and "listeners", each with an "id", a "kind"
 * and, unless it lies in a jail, an "address". "fd" in a listener, "usage" and "names" are indexes
 * of the message's descriptors, of which it takes those that it lacks. */
bool roster_put(struct roster *roster, struct message *message, struct diag *diag);
bool roster_drop(struct roster *roster, struct message *message, struct diag *diag);

/* These compile the message's bytes for the sandbox "name", unless the file is "absent". On failure
 * the old ones stay. A sandbox is served once it and all of its ancestors have had both. */
bool roster_set_policy(struct roster *roster, struct message *message, struct diag *diag);
bool roster_set_secrets(struct roster *roster, struct message *message, struct diag *diag);

/* The bytes are the patterns that leak scanning looks for. */
bool roster_set_formats(struct roster *roster, struct message *message, struct diag *diag);

/* This machine's "addresses", and the "metrics" port if there is one. */
bool roster_set_machine(struct roster *roster, struct message *message, struct diag *diag);

/* A new snapshot. Once the workers have adopted it, roster_collect() frees the one before and all
 * that only it held. */
const struct world *roster_snapshot(struct roster *roster);
void roster_collect(struct roster *roster);

/* The proxy process's copy of the sandboxes. The supervisor's messages edit it, and the workers see
 * none of that until the next snapshot. Only the main thread uses it. */
#pragma once

#include "common/control/message.h"
#include "proxy/sandbox/settings.h"
#include "proxy/sandbox/snapshot.h"

struct sandbox_table;

struct sandbox_table *sandbox_table_new(const struct settings *settings);
/* The workers must have stopped. */
void sandbox_table_free(struct sandbox_table *table);

/* Adds or updates the sandbox "name": its "id", "spec" and "listeners", each with an "id", a "kind"
 * and, unless it lies in a jail, an "address". "fd" in a listener, "usage" and "names" are indexes
 * of the message's descriptors, of which it takes those that it lacks. */
bool sandbox_table_put(struct sandbox_table *table, struct message *message, struct diag *diag);
bool sandbox_table_drop(struct sandbox_table *table, struct message *message, struct diag *diag);

/* These compile the message's bytes for the sandbox "name", unless the file is "absent". On failure
 * the old ones stay. A sandbox is served once it and all of its ancestors have had both. */
bool sandbox_table_set_policy(struct sandbox_table *table, struct message *message,
                              struct diag *diag);
bool sandbox_table_set_secrets(struct sandbox_table *table, struct message *message,
                               struct diag *diag);

/* The bytes are the patterns that leak scanning looks for. */
bool sandbox_table_set_leak_patterns(struct sandbox_table *table, struct message *message,
                                     struct diag *diag);

/* The bytes are the prices of models, as JSON. */
bool sandbox_table_set_prices(struct sandbox_table *table, struct message *message,
                              struct diag *diag);

/* This machine's "addresses", and the "metrics" port if there is one. */
bool sandbox_table_set_machine(struct sandbox_table *table, struct message *message,
                               struct diag *diag);

/* The descriptor is from shared_limits_create(), if "shared" is true. */
bool sandbox_table_share_limits(struct sandbox_table *table, struct message *message,
                                struct diag *diag);

/* Has the next snapshot judge flows again, although the table is as it was: those of one sandbox,
 * or of each whose rules have expired or returned between two times, in either order. */
void sandbox_table_touch(struct sandbox_table *table, const char *name);
void sandbox_table_follow_clock(struct sandbox_table *table, int64_t then_ms, int64_t now_ms);

/* A new snapshot. Once the workers have adopted it, sandbox_table_collect() frees the one before
 * and all that only it held. */
const struct snapshot *sandbox_table_snapshot(struct sandbox_table *table);
void sandbox_table_collect(struct sandbox_table *table);

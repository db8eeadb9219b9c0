/* A worker's table of shares: how large each resource is, which share is a sandbox's, and what a
 * client and `status` are told. proxy/io/resource_share.h has the counting and the rule. */
#pragma once

#include <jansson.h>

#include "proxy/io/resource_share.h"
#include "proxy/sandbox/settings.h"
#include "proxy/sandbox/snapshot.h"

/* Reads the limit on descriptors, so it must come before the process is confined. */
struct share_table *shares_new(const struct settings *settings);
/* Whatever held a part of a share must be gone. */
void shares_free(struct share_table *table);

/* The share of that sandbox, or of nobody for NULL or an empty name. One that holds nothing may be
 * freed by the next shares_review(). */
struct share *shares_of(struct share_table *table, const struct sandbox *sandbox);
struct share *shares_named(struct share_table *table, struct slice name);

/* For a new snapshot, before the one before it is freed. */
void shares_review(struct share_table *table, const struct snapshot *snapshot);

/* Says that the sandbox has run out of the resource, and what would raise it. Returns false. */
bool shares_refuse(const struct share *share, enum resource resource, struct refusal *refusal);
/* share_take(), with that refusal if it fails. */
bool shares_take(struct share *share, enum resource resource, size_t amount,
                 struct refusal *refusal);

/* For a connection that has just been added to the share: false, with that refusal, if it is one
 * too many. */
bool shares_admit_connection(struct share *share, struct refusal *refusal);

/* A report has an object for each resource, with its "size", how much is "used", its "shortages"
 * so far, and in "sandboxes" what each holds, if anything. This adds one worker's figures. */
void shares_report(const struct share_table *table, json_t *report);
/* The pieces of that, for a resource that is counted elsewhere. The first returns the row. */
json_t *shares_report_pool(json_t *report, const char *resource, const struct resource_pool *pool);
void shares_report_sandbox(json_t *row, const char *sandbox, size_t used);

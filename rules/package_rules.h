/* What the rules for package registries ask of one request. Each allow rule that covers it must be
 * satisfied, whichever rule let it through. */
#pragma once

#include "api/package.h"
#include "rules/judge.h"

/* How much of the request's path is a mirror's prefix: the longest start, up to a slash and before
 * any star, of a path in a registry's rule. The sandbox can choose no byte of it. `apis` are those
 * that it is to be read as. */
size_t package_prefix_length(const struct question *question, unsigned apis);

/* Borrows the question and its rules, so it must not outlast a snapshot. */
struct package_rules {
    const struct question *question;
    struct covering_rule *at;
    size_t count, prefix_length;
    bool judges_versions; /* some rule of any kind has a condition on the version */

    /* Once it has been read. */
    const struct package_registry *registry;
    struct package_request asked;
};

/* False if no such rule covers the request's host and path. Free `rules` either way. */
bool package_rules_find(struct package_rules *rules, const struct question *question);
/* Whether they have a say. They have none about uploads and the like, which other rules may allow.
 */
bool package_rules_apply(struct package_rules *rules, const struct api_request *request);
bool package_rules_read(struct package_rules *rules, const struct api_request *request,
                        struct refusal *refusal);
void package_rules_free(struct package_rules *rules);

/* The rest take rules that have read their request. */

/* Whether the age of what it asks for matters. */
bool package_rules_need_times(const struct package_rules *rules);
/* The age that it must have, or 0. */
int64_t package_rules_min_age(const struct package_rules *rules);
/* Whether the package's index may list what cannot be had. */
bool package_rules_withhold(const struct package_rules *rules);
/* The settings of a rule that says where the indexes are, or NULL. */
const struct package_settings *package_rules_index(const struct package_rules *rules);

/* These two refuse it for what the lock files, or else its time of release, say. That is 0 if it is
 * unknown, and `cause` may then say why. */
bool package_rules_check_lock(const struct package_rules *rules, struct refusal *refusal);
bool package_rules_check_age(const struct package_rules *rules, int64_t published_ms,
                             const char *cause, struct refusal *refusal);

/* The same about one release in the package's index. */
struct objection package_rules_weigh(const struct package_rules *rules, struct slice version,
                                     int64_t published_ms);
/* Words the refusal of an index from which everything would be withheld. */
void package_rules_explain_empty(const struct package_rules *rules,
                                 const struct index_filter *filter, struct refusal *refusal);

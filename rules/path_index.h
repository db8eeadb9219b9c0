/* Finds, among the many path rules of one host, the few that bear on a request, so that their
 * number does not add to its cost. */
#pragma once

#include "rules/policy.h"

struct path_index;

/* For the rules of one list of a policy, which must outlive it. NULL if they are few. */
struct path_index *path_index_new(const struct rule *list);
void path_index_free(void *index);

/* See policy_visit_path(). */
void path_index_visit(const struct path_index *index, struct slice path, rule_visitor *visit,
                      void *context);

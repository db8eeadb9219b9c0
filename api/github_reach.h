/* Whether a GraphQL query stays in the repository that its root field names. GitHub's objects link
 * to their owner, to forks and to other repositories' issues, and so to all that a token can read.
 */
#pragma once

#include "api/graphql_document.h"

/* The first field below `root` that could read more of something else than a summary; or empty. */
struct slice github_reach_first_beyond(const struct graphql_field *root);

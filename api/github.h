/* Which repository a root field of GitHub's GraphQL API concerns. A mutation names its subject only
 * by an opaque id, so ids are learnt from GitHub's answers to queries that named the repository. */
#pragma once

#include "api/api.h"
#include "api/graphql_document.h"

#define GITHUB_API_HOST "api.github.com"

struct github_lookup {
    const struct api_request *request;
    struct slice variables; /* as JSON */
    size_t searched;        /* how many bytes of variables have been gone through */
};

/* Appends OWNER/NAME or API_FACT_UNKNOWN, or nothing for a field that can reach no repository.
 * If it is unknown because a field further down leads out of the repository, returns its name. */
struct slice github_repository_of(struct github_lookup *lookup, const struct graphql_field *field,
                                  struct buffer *out);

/* False if an alias in the document could pass something else off as a repository's id. */
bool github_answer_is_plain(struct slice document);

/* Remembers the ids of the repositories that were asked for, and of their pull requests. */
void github_learn_ids(struct api_answer *answer);

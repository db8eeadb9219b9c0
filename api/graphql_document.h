/* Parses an executable GraphQL document, and finds the root fields of the operation that would run,
 * behind any alias or fragment. It needs no schema, and takes no field to be skipped. */
#pragma once

#include "common/diag.h"

enum {
    GRAPHQL_NESTING_MAX = 128,
    GRAPHQL_DEFINITIONS_MAX = 4096,
    GRAPHQL_SELECTIONS_MAX = 65536, /* those that are kept, in all definitions together */
};

/* Slices of the document. */
struct graphql_field {
    struct slice operation; /* "query", "mutation" or "subscription" */
    struct slice name;
    struct slice key;       /* in the answer: its alias, or else its name */
    struct slice arguments; /* from the opening parenthesis on; empty if it has none */
    struct slice selection; /* likewise from the opening brace */

    struct graphql_document *document;
    size_t inner_count; /* of the selections below it, which follow it in memory */
};

/* Calls `visit` for each root field, until that fails. `operation_name` may be empty. The fields
 * below them are kept only if `keeps_inner` is set. */
bool graphql_document_visit(struct slice text, struct slice operation_name, bool keeps_inner,
                            bool (*visit)(const struct graphql_field *field, void *context),
                            void *context, struct diag *diag);

/* Where a walk is. What the numbers from 0 up to GRAPHQL_PLACES mean is the caller's affair. */
enum { GRAPHQL_NO_PLACE = -1, GRAPHQL_PLACES = 2 };

/* Goes through the fields below `root`, from within `visit`. `step` says where each leads from the
 * place of the one above it, and must be the same for a whole document. Returns the name of the
 * first field that leads to no place, or of a fragment that cannot be followed; else nothing. */
struct slice graphql_field_walk(const struct graphql_field *root, int place,
                                int (*step)(int place, const struct graphql_field *field));

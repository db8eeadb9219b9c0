/* Parses an executable GraphQL document, and finds the root fields of the operation that would run,
 * behind any alias or fragment. It needs no schema, and takes no field to be skipped. */
#pragma once

#include "common/diag.h"

enum {
    GRAPHQL_NESTING_MAX = 128,
    GRAPHQL_DEFINITIONS_MAX = 4096,
    GRAPHQL_SELECTIONS_MAX = 65536, /* at the top of all definitions together */
};

/* Slices of the document. */
struct graphql_field {
    struct slice operation; /* "query", "mutation" or "subscription" */
    struct slice name;
    struct slice key;       /* in the answer: its alias, or else its name */
    struct slice arguments; /* from the opening parenthesis on; empty if it has none */
    struct slice selection; /* likewise from the opening brace */
};

/* Calls `visit` for each root field, until that fails. `operation_name` may be empty. */
bool graphql_document_visit(struct slice text, struct slice operation_name,
                            bool (*visit)(const struct graphql_field *field, void *context),
                            void *context, struct diag *diag);

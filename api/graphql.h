/* GraphQL over HTTP and WebSocket: an action for each root field of the operation that would run.
 */
#pragma once

#include "api/api.h"

enum { GRAPHQL_OP, GRAPHQL_FIELD, GRAPHQL_REPOSITORY, GRAPHQL_THROUGH };

extern const struct api graphql_api;

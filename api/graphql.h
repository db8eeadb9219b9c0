/* GraphQL over HTTP and WebSocket: an action for each root field of the operation that would run.
 */
#pragma once

#include "api/api.h"

enum { GRAPHQL_OP, GRAPHQL_FIELD, GRAPHQL_REPOSITORY };

extern const struct api graphql_api;

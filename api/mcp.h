/* The Model Context Protocol: JSON-RPC in POSTs or on a WebSocket. */
#pragma once

#include "api/api.h"

enum { MCP_METHOD, MCP_TOOL };

extern const struct api mcp_api;

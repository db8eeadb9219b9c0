/* The keys and the types of tool that matter in a request to a model. */
#pragma once

#include "api/models/request.h"

/* There are fewer than 64. */
enum key {
    KEY_NONE,
    KEY_FREE_FORM, /* a schema, or a call's arguments: the provider acts on nothing in it */
    KEY_FETCHED,   /* a URL that the provider would fetch, or an object with one as its "url" */
    KEY_REFERENCE, /* to input that the provider has */
    KEY_BACKGROUND,
    KEY_BUDGET_TOKENS,
    KEY_CACHED_CONTENT,
    KEY_CHOICES,
    KEY_CONTAINER,
    KEY_ENVIRONMENT,
    KEY_FALLBACKS,
    KEY_GENERATE,
    KEY_GENERATION_CONFIG,
    KEY_INCLUDE_USAGE,
    KEY_INPUT,
    KEY_MAX_COMPLETION_TOKENS,
    KEY_MAX_OUTPUT_TOKENS,
    KEY_MAX_TOKENS,
    KEY_MCP_SERVERS,
    KEY_MODEL,
    KEY_NAME,
    KEY_PROMPT,
    KEY_REQUEST,
    KEY_SERVER_URL,
    KEY_SERVICE_TIER,
    KEY_SOURCE,
    KEY_SPEED,
    KEY_STREAM,
    KEY_STREAM_OPTIONS,
    KEY_THINKING,
    KEY_TOOL_CHOICE,
    KEY_TOOLS,
    KEY_TYPE,
    KEY_URL,
    KEY_WEB_SEARCH_OPTIONS,
};

/* These take a key or a string with its quotes. A key counts in any letter case and with or without
 * underscores, since some server reads each spelling. */
enum key key_named(struct slice key);
enum provider_tool tool_of_gemini_key(struct slice key);
/* `type` may be absent. A shell is the client's unless `is_hosted`. */
enum provider_tool tool_of_type(enum model_form form, struct slice type, bool is_hosted);

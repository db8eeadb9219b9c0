/* Reads the JSON body of a request to a model, in one pass and as it comes. It notes by byte
 * offsets what may have to be changed, so that the body itself need not be kept. */
#pragma once

#include "content/json_check.h"

enum model_form { FORM_ANTHROPIC, FORM_CHAT, FORM_RESPONSES, FORM_GEMINI };

/* What a provider can run. A set of them has bit `1 << tool`. */
enum provider_tool {
    TOOL_WEB_SEARCH,
    TOOL_WEB_FETCH,
    TOOL_CODE_EXECUTION,
    TOOL_MCP,
    TOOL_FILE_SEARCH,
    TOOL_IMAGE_GENERATION,
    TOOL_OTHER,
    TOOL_OF_CLIENT, /* none of those */
};

const char *provider_tool_name(enum provider_tool tool);

/* Absent if `end` is 0. */
struct span {
    uint32_t start, end;
};

/* An element of a list, or a member with its key. */
struct item {
    struct span span;
    uint32_t previous_end, next_start; /* of its neighbours; 0 where it has none */
};

struct tool_use {
    enum provider_tool tool;
    struct item item;
    /* For Gemini, whose tools are members: the element that has it, and how many that has. */
    struct item holder;
    uint32_t members;
    bool is_listed; /* in the request's own list of tools */
    struct span type, name;
};

struct fetched_url {
    char *text;
    uint32_t offset;
    bool is_mcp;
};

/* A member in which another may have to be set. */
struct settings_member {
    struct span value;
    bool is_object, is_empty;
};

struct model_request {
    enum model_form form;
    bool bills, takes_limit; /* by its endpoint */
    bool is_completion;      /* the older form of chat, which has "prompt" for "messages" */
    bool is_wrapped;         /* Gemini's Code Assist has it in the member "request" */

    uint32_t length, body_start; /* the second is just inside the opening brace */
    struct span model, type;
    struct buffer tools, urls; /* of struct tool_use and struct fetched_url, in order */
    uint32_t client_tools;     /* in its own list */
    uint32_t chosen;           /* the provider's tools that it insists on */
    struct span limits[2];     /* on the output */
    uint64_t output_limit;     /* the greater of those; 0 if there is none */
    uint64_t choices;          /* how many replies it asks for */
    uint64_t prompts;          /* each of which gets that many */
    struct span thinking;      /* Anthropic's budget, which must stay below the limit */
    uint64_t thinking_tokens;
    struct settings_member generation, stream_options;
    struct span include_usage;
    bool streams, wants_usage, generates;
    bool is_priority;
    bool has_hidden_input; /* it refers to input that it does not hold */
    const char *unmetered; /* why what it costs cannot be known, or NULL */

    struct request_walk *walk; /* while it is being read */
};

/* `text` is all that has come so far. */
void model_request_feed(struct model_request *request, struct slice text, bool last);
/* After the last part. False if it is malformed, or could be read in two ways. */
bool model_request_finish(struct model_request *request, struct slice text, struct diag *diag);
void model_request_free(struct model_request *request);

static inline struct slice span_text(struct slice text, struct span span)
{
    return slice_skip(slice_take(text, span.end), span.start);
}

static inline struct tool_use *model_request_tools(const struct model_request *request,
                                                   size_t *count)
{
    *count = buffer_length(&request->tools) / sizeof(struct tool_use);
    return (struct tool_use *)(void *)request->tools.data;
}

static inline struct fetched_url *model_request_urls(const struct model_request *request,
                                                     size_t *count)
{
    *count = buffer_length(&request->urls) / sizeof(struct fetched_url);
    return (struct fetched_url *)(void *)request->urls.data;
}

#include "api/models/request_fields.h"

#include "content/json_text.h"

enum { FOLDED_MAX = 32 };

struct name {
    struct slice text;
    unsigned meaning;
};

#define NAME(text, meaning)                                                                        \
    {                                                                                              \
        {text, sizeof(text) - 1}, meaning                                                          \
    }

/* The commonest come first. */
static const struct name keys[] = {
    NAME("type", KEY_TYPE),
    NAME("name", KEY_NAME),
    NAME("input", KEY_INPUT),
    NAME("args", KEY_FREE_FORM),
    NAME("response", KEY_FREE_FORM),
    NAME("schema", KEY_FREE_FORM),
    NAME("inputschema", KEY_FREE_FORM),
    NAME("outputschema", KEY_FREE_FORM),
    NAME("inputexamples", KEY_FREE_FORM),
    NAME("parameters", KEY_FREE_FORM),
    NAME("parametersjsonschema", KEY_FREE_FORM),
    NAME("responseschema", KEY_FREE_FORM),
    NAME("responsejsonschema", KEY_FREE_FORM),
    NAME("metadata", KEY_FREE_FORM),
    NAME("imageurl", KEY_FETCHED),
    NAME("fileurl", KEY_FETCHED),
    NAME("audiourl", KEY_FETCHED),
    NAME("videourl", KEY_FETCHED),
    NAME("fileuri", KEY_FETCHED),
    NAME("streamablehttptransport", KEY_SERVER_URL),
    NAME("serverurl", KEY_SERVER_URL),
    NAME("previousresponseid", KEY_REFERENCE),
    NAME("conversation", KEY_REFERENCE),
    NAME("fileid", KEY_REFERENCE),
    NAME("filedata", KEY_REFERENCE),
    NAME("thread", KEY_REFERENCE),
    NAME("n", KEY_CHOICES),
    NAME("bestof", KEY_CHOICES),
    NAME("candidatecount", KEY_CHOICES),
    NAME("background", KEY_BACKGROUND),
    NAME("budgettokens", KEY_BUDGET_TOKENS),
    NAME("cachedcontent", KEY_CACHED_CONTENT),
    NAME("container", KEY_CONTAINER),
    NAME("environment", KEY_ENVIRONMENT),
    NAME("fallbacks", KEY_FALLBACKS),
    NAME("generate", KEY_GENERATE),
    NAME("generationconfig", KEY_GENERATION_CONFIG),
    NAME("includeusage", KEY_INCLUDE_USAGE),
    NAME("maxcompletiontokens", KEY_MAX_COMPLETION_TOKENS),
    NAME("maxoutputtokens", KEY_MAX_OUTPUT_TOKENS),
    NAME("maxtokens", KEY_MAX_TOKENS),
    NAME("mcpservers", KEY_MCP_SERVERS),
    NAME("model", KEY_MODEL),
    NAME("prompt", KEY_PROMPT),
    NAME("request", KEY_REQUEST),
    NAME("servicetier", KEY_SERVICE_TIER),
    NAME("source", KEY_SOURCE),
    NAME("speed", KEY_SPEED),
    NAME("stream", KEY_STREAM),
    NAME("streamoptions", KEY_STREAM_OPTIONS),
    NAME("thinking", KEY_THINKING),
    NAME("toolchoice", KEY_TOOL_CHOICE),
    NAME("tools", KEY_TOOLS),
    NAME("url", KEY_URL),
    NAME("websearchoptions", KEY_WEB_SEARCH_OPTIONS),
};

static const struct name gemini_tools[] = {
    NAME("functiondeclarations", TOOL_OF_CLIENT), NAME("computeruse", TOOL_OF_CLIENT),
    NAME("googlesearch", TOOL_WEB_SEARCH),        NAME("googlesearchretrieval", TOOL_WEB_SEARCH),
    NAME("enterprisewebsearch", TOOL_WEB_SEARCH), NAME("urlcontext", TOOL_WEB_FETCH),
    NAME("codeexecution", TOOL_CODE_EXECUTION),   NAME("mcpservers", TOOL_MCP),
    NAME("filesearch", TOOL_FILE_SEARCH),
};

/* Without the version that may follow. A search among the request's own tools reaches nothing. */
static const struct name anthropic_types[] = {
    NAME("custom", TOOL_OF_CLIENT),
    NAME("bash", TOOL_OF_CLIENT),
    NAME("text_editor", TOOL_OF_CLIENT),
    NAME("computer", TOOL_OF_CLIENT),
    NAME("computer_toolset", TOOL_OF_CLIENT),
    NAME("memory", TOOL_OF_CLIENT),
    NAME("tool_search_tool_regex", TOOL_OF_CLIENT),
    NAME("tool_search_tool_bm25", TOOL_OF_CLIENT),
    NAME("web_search", TOOL_WEB_SEARCH),
    NAME("web_fetch", TOOL_WEB_FETCH),
    NAME("code_execution", TOOL_CODE_EXECUTION),
    NAME("mcp_toolset", TOOL_MCP),
};

static const struct name openai_types[] = {
    NAME("function", TOOL_OF_CLIENT),
    NAME("custom", TOOL_OF_CLIENT),
    NAME("namespace", TOOL_OF_CLIENT),
    NAME("local_shell", TOOL_OF_CLIENT),
    NAME("shell", TOOL_OF_CLIENT),
    NAME("apply_patch", TOOL_OF_CLIENT),
    NAME("computer", TOOL_OF_CLIENT),
    NAME("computer_use_preview", TOOL_OF_CLIENT),
    NAME("tool_search", TOOL_OF_CLIENT),
    NAME("web_search", TOOL_WEB_SEARCH),
    NAME("web_search_preview", TOOL_WEB_SEARCH),
    NAME("code_interpreter", TOOL_CODE_EXECUTION),
    NAME("mcp", TOOL_MCP),
    NAME("file_search", TOOL_FILE_SEARCH),
    NAME("image_generation", TOOL_IMAGE_GENERATION),
};

const char *provider_tool_name(enum provider_tool tool)
{
    static const char *const names[] = {"web_search",  "web_fetch",        "code_execution", "mcp",
                                        "file_search", "image_generation", "other"};

    return names[tool];
}

static unsigned look_up(const struct name *names, size_t count, struct slice text, unsigned absent)
{
    for (size_t i = 0; i < count; i++)
        if (names[i].text.length == text.length && names[i].text.data[0] == text.data[0] &&
            slice_equals(names[i].text, text))
            return names[i].meaning;
    return absent;
}

/* Cut to a length that no name has. */
static struct slice fold(struct slice key, char folded[FOLDED_MAX])
{
    struct slice name = {key.data + 1, key.length - 2};
    struct buffer decoded = {0};
    size_t length = 0;

    if (json_plain_length(name) < name.length) {
        json_text_fold(key, &decoded);
        name = buffer_slice(&decoded);
    }
    for (size_t i = 0; i < name.length && length < FOLDED_MAX; i++)
        if (name.data[i] != '_')
            folded[length++] = ascii_lower(name.data[i]);
    if (decoded.data)
        buffer_free(&decoded);
    return (struct slice){folded, length};
}

enum key key_named(struct slice key)
{
    char folded[FOLDED_MAX];

    return look_up(keys, COUNT_OF(keys), fold(key, folded), KEY_NONE);
}

enum provider_tool tool_of_gemini_key(struct slice key)
{
    char folded[FOLDED_MAX];

    return look_up(gemini_tools, COUNT_OF(gemini_tools), fold(key, folded), TOOL_OTHER);
}

enum provider_tool tool_of_type(enum model_form form, struct slice type, bool is_hosted)
{
    if (!type.length || json_text_type(type) == JSON_TOKEN_NULL)
        return TOOL_OF_CLIENT;
    if (is_hosted)
        return TOOL_CODE_EXECUTION;

    struct buffer scratch = {0};
    struct slice name = json_text_string(type, &scratch);

    while (name.length && name.data[name.length - 1] &&
           strchr("_0123456789", name.data[name.length - 1]) &&
           !slice_equals(name, SLICE("tool_search_tool_bm25")))
        name.length--;

    enum provider_tool tool =
        form == FORM_ANTHROPIC
            ? look_up(anthropic_types, COUNT_OF(anthropic_types), name, TOOL_OTHER)
            : look_up(openai_types, COUNT_OF(openai_types), name, TOOL_OTHER);

    buffer_free(&scratch);
    return tool;
}

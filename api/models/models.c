#include "api/models/models.h"

#include <stdlib.h>

#include "common/text.h"
#include "content/json_text.h"

/* ChatGPT's back end refuses a limit on the output. */
#define CHATGPT_HOST "chatgpt.com"

enum call { CALL_LIST, CALL_COUNT, CALL_EMBED, CALL_GENERATE };

/* By the end of the path, since compatible servers put their own start before it. */
static const struct endpoint_row {
    const struct api *api;
    const char *suffix;
    enum model_form form;
    enum call call;
} endpoints[] = {
    {&anthropic_api, "/v1/messages", FORM_ANTHROPIC, CALL_GENERATE},
    {&anthropic_api, "/v1/messages/count_tokens", FORM_ANTHROPIC, CALL_COUNT},
    {&openai_api, "/completions", FORM_CHAT, CALL_GENERATE},
    {&openai_api, "/embeddings", FORM_CHAT, CALL_EMBED},
    {&openai_api, "/responses", FORM_RESPONSES, CALL_GENERATE},
    {&openai_api, "/responses/compact", FORM_RESPONSES, CALL_EMBED},
    {&openai_api, "/responses/input_tokens", FORM_RESPONSES, CALL_COUNT},
    {&gemini_api, ":generateContent", FORM_GEMINI, CALL_GENERATE},
    {&gemini_api, ":streamGenerateContent", FORM_GEMINI, CALL_GENERATE},
    {&gemini_api, ":countTokens", FORM_GEMINI, CALL_COUNT},
};

/* Two of them also speak OpenAI's chat API. */
static const struct {
    const char *host;
    const struct api *api;
} providers[] = {
    {"api.anthropic.com", &anthropic_api},
    {"api.openai.com", &openai_api},
    {"us.api.openai.com", &openai_api},
    {"eu.api.openai.com", &openai_api},
    {CHATGPT_HOST, &openai_api},
    {"generativelanguage.googleapis.com", &gemini_api},
    {"cloudcode-pa.googleapis.com", &gemini_api},
};

static bool ends_with(struct slice text, struct slice end)
{
    return text.length >= end.length &&
           slice_equals(slice_skip(text, text.length - end.length), end);
}

static const char *find(struct slice text, const char *part)
{
    return text.length ? memmem(text.data, text.length, part, strlen(part)) : NULL;
}

/* What follows "/models/", up to a colon. */
static struct slice model_in_path(struct slice path)
{
    const char *at = find(path, "/models/");
    struct slice rest =
        at ? slice_skip(path, (size_t)(at - path.data) + strlen("/models/")) : SLICE("");

    return slice_split(&rest, ':');
}

/* NULL if the request is not one of that API. */
static const struct endpoint_row *endpoint_of(const struct api *api, struct slice method,
                                              struct slice path)
{
    static const struct endpoint_row list = {.call = CALL_LIST};
    bool gets = slice_equals(method, SLICE("GET"));

    for (size_t i = 0; i < COUNT_OF(endpoints); i++) {
        const struct endpoint_row *row = &endpoints[i];
        bool has_websocket = row->form == FORM_RESPONSES && row->call == CALL_GENERATE;

        if (row->api == api && ends_with(path, slice_of(row->suffix)) &&
            (slice_equals(method, SLICE("POST")) || (gets && has_websocket)))
            return row;
    }

    struct slice model = model_in_path(path);

    return gets && (ends_with(path, SLICE("/models")) || (model.length && !find(model, "/")))
               ? &list
               : NULL;
}

static bool is_plain(struct slice path)
{
    return !find(path, "%") && !find(path, "/.") && !find(path, "//") && !find(path, ";") &&
           !find(path, "\\");
}

static struct api_plan plan(const struct api_request *request)
{
    (void)request;
    return (struct api_plan){MODEL_REQUEST_MAX, "a request to a model", NULL};
}

/* NULL if it has no body to read. */
static struct model_request *details_of(const struct api_request *request,
                                        struct api_actions *actions)
{
    const struct endpoint_row *row = endpoint_of(actions->api, request->method, request->path);

    if (actions->details || !row || row->call == CALL_LIST || request->opens_websocket)
        return actions->details;

    struct model_request *details = actions->details = xmalloc(sizeof(*details));

    *details = (struct model_request){
        .form = row->form,
        .bills = row->call >= CALL_EMBED,
        .takes_limit =
            row->call == CALL_GENERATE && !slice_equals(request->host, SLICE(CHATGPT_HOST)),
        .is_completion = ends_with(request->path, SLICE("/completions")) &&
                         !ends_with(request->path, SLICE("/chat/completions")),
        .is_wrapped = row->form == FORM_GEMINI && !model_in_path(request->path).length,
    };
    return details;
}

static void read_ahead(const struct api_request *request, struct api_actions *actions)
{
    struct model_request *details = details_of(request, actions);

    if (details)
        model_request_feed(details, request->body, false);
}

/* Only `response.create` begins a turn. The others add to one, at a cost that is not foreseen. */
static void read_message_type(struct model_request *details, struct slice body)
{
    struct slice type = span_text(body, details->type);

    if (json_text_equals(type, SLICE("response.create")))
        return;
    details->bills = false;
    details->unmetered = json_text_equals(type, SLICE("response.cancel"))
                             ? NULL
                             : "only a response.create on a WebSocket can be reserved for";
}

/* Google's APIs leave out of a reply what a mask of fields does not name, such as one count. */
static bool may_mask_reply(const struct api_request *request)
{
    static const char *const harmless[] = {"alt", "$alt", "%24alt", "key", "prettyPrint"};
    struct slice mask;

    for (struct slice rest = request->query; rest.length;) {
        struct slice pair = slice_split(&rest, '&'), name = slice_split(&pair, '=');
        size_t i = 0;

        while (i < COUNT_OF(harmless) && !slice_equals(name, slice_of(harmless[i])))
            i++;
        if (i == COUNT_OF(harmless))
            return true;
    }
    return !api_header(request, "X-Goog-FieldMask", &mask, NULL) || mask.length;
}

static bool read_body(const struct api_request *request, struct model_request *details,
                      struct api_actions *actions, struct diag *diag)
{
    struct slice body = request->body, type;
    struct buffer scratch = {0};

    model_request_feed(details, body, true);
    if (!model_request_finish(details, body, diag) || !api_media_type(request, &type, diag))
        return false;
    if (request->is_message)
        read_message_type(details, body);
    else
        details->generates = true; /* only a WebSocket has warm-ups */
    if (details->form == FORM_GEMINI && details->bills && may_mask_reply(request))
        details->unmetered = "a parameter or X-Goog-FieldMask could take counts out of its reply";

    struct slice in_path = details->form == FORM_GEMINI ? model_in_path(request->path) : SLICE("");
    struct slice model = json_text_string(span_text(body, details->model), &scratch);

    if (details->form == FORM_GEMINI && slice_starts_with(model, SLICE("models/")))
        model = slice_skip(model, strlen("models/"));
    if (in_path.length && !model.length)
        model = in_path;
    /* These search the web whatever they are asked. */
    if (details->form == FORM_CHAT && (find(model, "-search-") || find(model, "deep-research")))
        details->chosen |= 1U << TOOL_WEB_SEARCH;

    bool ok = (!in_path.length || slice_equals(in_path, model) ||
               diag_set(diag, "its path and its body name different models")) &&
              (model.length || !details->bills || diag_set(diag, "it names no model")) &&
              api_actions_add(actions, &(struct api_action){.facts[MODEL_NAME] = model}, diag);

    buffer_free(&scratch);
    return ok;
}

static bool read_request(const struct api_request *request, struct api_actions *actions,
                         struct diag *diag)
{
    const struct endpoint_row *row = endpoint_of(actions->api, request->method, request->path);
    struct model_request *details = details_of(request, actions);

    if (!row || (row->call != CALL_LIST && !is_plain(request->path)))
        return diag_set(diag, "servers could read its path in different ways");
    if (details)
        return read_body(request, details, actions, diag);
    if (request->has_body || (request->opens_websocket && row->call == CALL_LIST))
        return diag_set(diag, "no such request has a body or a WebSocket");
    return api_actions_add(actions, &(struct api_action){0}, diag);
}

static void free_details(void *details)
{
    model_request_free(details);
    free(details);
}

/* One object has the members that each provider's SDK looks for. None of them retries a 403. */
static bool refuse(const struct api_request *request, const struct api_actions *actions,
                   struct api_reply *reply)
{
    struct buffer sentence = {0}, *body = &reply->body;

    api_reply_sentence(reply, &sentence);
    buffer_printf(body, "{\"type\":\"error\",%s\"error\":{",
                  request->is_message ? "\"status\":403," : "");
    if (actions->api == &gemini_api)
        buffer_append(body, SLICE("\"code\":403,\"status\":\"PERMISSION_DENIED\""));
    else
        buffer_printf(body, "\"type\":\"permission_error\",\"code\":\"%s\"", reply->reason);
    buffer_append(body, SLICE(",\"message\":"));
    text_json(body, buffer_slice(&sentence));
    buffer_append(body, SLICE("},"));
    api_reply_members(reply, body);
    buffer_append(body, SLICE("}\n"));
    reply->status = 403;
    reply->content_type = "application/json";
    buffer_free(&sentence);
    return true;
}

static void *compile(const json_t *options, struct diag *diag)
{
    const json_t *names = json_object_get(options, "provider_tools");
    struct model_settings settings = {0};

    for (size_t i = 0; names && (i == 0 || i < json_array_size(names)); i++) {
        struct slice name = slice_trim(slice_of(json_string_value(json_array_get(names, i))));
        enum provider_tool tool = 0;

        while (tool < TOOL_OF_CLIENT && !slice_equals(name, slice_of(provider_tool_name(tool))))
            tool++;
        if (tool == TOOL_OF_CLIENT) {
            diag_quote(diag, name,
                       "is not a provider's tool; list some of web_search, web_fetch, "
                       "code_execution, mcp, file_search, image_generation and other");
            return NULL;
        }
        settings.provider_tools |= 1U << tool;
    }
    return memcpy(xmalloc(sizeof(settings)), &settings, sizeof(settings));
}

static const struct api_option options[] = {
    {.key = "provider_tools", .flag = "provider-tool", .is_list = true}, {0}};

#define MODEL_API(id, words)                                                                       \
    static bool id##_claims(struct slice method, struct slice path)                                \
    {                                                                                              \
        return endpoint_of(&id##_api, method, path) != NULL;                                       \
    }                                                                                              \
    const struct api id##_api = {                                                                  \
        .name = #id,                                                                               \
        .title = (words),                                                                          \
        .facts = {{"model", .phrase = "model *"}},                                                 \
        .claims = id##_claims,                                                                     \
        .plan = plan,                                                                              \
        .read = read_request,                                                                      \
        .refuse = refuse,                                                                          \
        .read_ahead = read_ahead,                                                                  \
        .free_details = free_details,                                                              \
        .options = options,                                                                        \
        .compile = compile,                                                                        \
        .free_settings = free,                                                                     \
    }

MODEL_API(anthropic, "Anthropic's API");
MODEL_API(openai, "OpenAI's API");
MODEL_API(gemini, "Gemini's API");

bool api_is_model(const struct api *api)
{
    return api && api->read == read_request;
}

const char *provider_host_at(size_t index)
{
    return index < COUNT_OF(providers) ? providers[index].host : NULL;
}

static const struct api *api_of_host(struct slice host)
{
    for (size_t i = 0; i < COUNT_OF(providers); i++)
        if (slice_equals(host, slice_of(providers[i].host)))
            return providers[i].api;
    return NULL;
}

unsigned provider_apis(struct slice host)
{
    const struct api *api = api_of_host(host);

    return api ? api_bit(api) | api_bit(&openai_api) : 0;
}

unsigned provider_apis_claiming(struct slice host, struct slice method, struct slice path)
{
    const struct api *api = api_of_host(host);

    if (api && !api->claims(method, path))
        api = openai_claims(method, path) ? &openai_api : NULL;
    return api ? api_bit(api) : 0;
}

bool provider_call_is_free(const struct api_request *request)
{
    static const char *const starts[] = {
        "/api/",
        "/upload/",
        "/v1/files",
        "/v1/moderations",
        "/v1/oauth/",
        "/v1beta/files",
        "/v1internal:loadCodeAssist",
        "/v1internal:onboardUser",
        "/v1internal:listExperiments",
        "/v1internal:retrieveUserQuota",
        "/v1internal:fetchAdminControls",
    };
    bool is_free = slice_equals(request->method, SLICE("GET")) ||
                   slice_equals(request->method, SLICE("HEAD")) ||
                   slice_equals(request->method, SLICE("DELETE"));

    is_free &= !request->has_body && !request->opens_websocket;
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        is_free |= slice_starts_with(request->path, slice_of(starts[i])) && is_plain(request->path);
    return is_free;
}

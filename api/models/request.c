#include "api/models/request.h"

#include <stdlib.h>

#include "api/models/request_fields.h"
#include "content/json_text.h"

enum { NOTED_MAX = 1024, URL_MAX = 8192, SCHEME_MAX = 8, CHOICES_MAX = 1024 };
#define TOKENS_MAX (UINT64_C(1) << 32)

/* An object or a list that is open. */
struct frame {
    bool is_object, is_free_form;
    bool is_body; /* the request itself */
    bool is_tool, is_hosted;
    enum key key;     /* that it stands under, or its list does */
    enum key member;  /* that is being read */
    struct span name; /* the key of that member */
    uint64_t seen;    /* the keys that it has had */
    uint32_t start, count;
    struct item current;
    size_t first_tool; /* those from here on are inside it */
    size_t unended;    /* those from here on may lack the start of the next item */
    struct span type, tool_name;
};

struct request_walk {
    struct json_reader reader;
    struct slice text;
    struct span choice_type, choice_name;
    const char *problem;
    struct frame frames[JSON_NESTING_MAX + 1]; /* the first is round the whole text */
};

static size_t tool_count(const struct model_request *request)
{
    return buffer_length(&request->tools) / sizeof(struct tool_use);
}

static void add_tool(struct model_request *request, struct tool_use use)
{
    if (tool_count(request) == NOTED_MAX)
        request->walk->problem = "it has more than 1024 of the provider's tools";
    else
        buffer_append(&request->tools, (struct slice){(const char *)&use, sizeof(use)});
}

static void add_url(struct model_request *request, struct span span, bool is_mcp)
{
    struct slice string = span_text(request->walk->text, span);
    struct buffer scratch = {0};

    if (slice_starts_with(string, SLICE("\"data:")))
        return;

    struct slice text = json_text_string(string, &scratch);
    struct fetched_url url = {NULL, span.start, is_mcp};

    request->has_hidden_input = true;
    if (text.length > URL_MAX || (text.length && memchr(text.data, '\0', text.length)))
        request->walk->problem = "it has a URL that is longer than 8 KiB, or holds a NUL";
    else if (buffer_length(&request->urls) / sizeof(url) == NOTED_MAX)
        request->walk->problem = "it has more than 1024 URLs";
    else if ((url.text = slice_dup(text)))
        buffer_append(&request->urls, (struct slice){(const char *)&url, sizeof(url)});
    buffer_free(&scratch);
}

/* Anything but a whole number counts as the most. Servers differ on what else they take. */
static uint64_t count_of(struct slice value, uint64_t most)
{
    uint64_t count;

    return slice_to_number(value, &count) && count && count < most ? count : most;
}

static void note_limit(struct model_request *request, struct span span, size_t slot)
{
    struct slice value = span_text(request->walk->text, span);
    uint64_t limit = count_of(value, TOKENS_MAX);

    request->limits[slot] = span;
    if (json_text_type(value) != JSON_TOKEN_NULL && limit > request->output_limit)
        request->output_limit = limit;
}

static void note_choices(struct model_request *request, struct slice value)
{
    if (json_text_type(value) != JSON_TOKEN_NULL && count_of(value, CHOICES_MAX) > request->choices)
        request->choices = count_of(value, CHOICES_MAX);
}

/* A list of numbers is one prompt, as tokens. */
static void note_prompts(struct model_request *request, struct slice value)
{
    for (struct slice prompt; json_text_next_element(&value, &prompt);)
        request->prompts += json_text_type(prompt) != JSON_TOKEN_NUMBER;
    if (request->prompts > CHOICES_MAX)
        request->unmetered = "it has more than 1024 prompts";
}

/* A member that makes a request cheaper counts only as every server spells it. Gemini refuses the
 * keys that it does not know, but others pass over them. */
static void check_spelling(struct model_request *request, const struct frame *body, const char *key)
{
    if (!json_text_equals(span_text(request->walk->text, body->name), slice_of(key)))
        request->unmetered = "it spells what bounds its output in a way that a server may ignore";
}

static void note_body_limit(struct model_request *request, const struct frame *body,
                            struct span span)
{
    bool is_second = body->member == KEY_MAX_COMPLETION_TOKENS;

    check_spelling(request, body,
                   is_second                        ? "max_completion_tokens"
                   : body->member == KEY_MAX_TOKENS ? "max_tokens"
                                                    : "max_output_tokens");
    note_limit(request, span, is_second);
}

static void note_tier(struct model_request *request, struct slice value)
{
    static const char *const usual[] = {"auto", "default", "flex", "standard", "standard_only"};

    for (size_t i = 0; i < COUNT_OF(usual); i++)
        if (json_text_equals(value, slice_of(usual[i])))
            return;
    request->is_priority = true;
    if (!json_text_equals(value, SLICE("priority")) && !json_text_equals(value, SLICE("fast")))
        request->unmetered = "its service tier has no known price";
}

static struct settings_member settings_of(struct slice text, struct span span)
{
    struct slice value = span_text(text, span);

    return (struct settings_member){span, value.data[0] == '{',
                                    slice_trim(slice_skip(value, 1)).length == 1};
}

/* Members that make the provider run something, or use tools that it has stored. */
static void note_body_tool(struct model_request *request, const struct frame *body, bool is_object)
{
    struct tool_use use = {.item = body->current};

    if (body->member == KEY_MCP_SERVERS)
        use.tool = TOOL_MCP;
    else if (body->member == KEY_CONTAINER)
        use.tool = TOOL_CODE_EXECUTION;
    else if (body->member == KEY_WEB_SEARCH_OPTIONS)
        use.tool = TOOL_WEB_SEARCH;
    else if (body->member == KEY_CACHED_CONTENT || (body->member == KEY_PROMPT && is_object))
        request->chosen |= 1U << (use.tool = TOOL_OTHER);
    else
        return;
    add_tool(request, use);
}

static void note_body_member(struct model_request *request, const struct frame *body,
                             struct span span)
{
    struct slice value = span_text(request->walk->text, span);
    enum json_token_type type = json_text_type(value);
    bool is_set = type != JSON_TOKEN_NULL && type != JSON_TOKEN_FALSE;
    enum key limit = request->form == FORM_RESPONSES ? KEY_MAX_OUTPUT_TOKENS : KEY_MAX_TOKENS;

    if (body->member == KEY_GENERATE)
        check_spelling(request, body, "generate");
    if ((body->member == limit && request->form != FORM_GEMINI) ||
        (body->member == KEY_MAX_COMPLETION_TOKENS && request->form == FORM_CHAT &&
         !request->is_completion))
        note_body_limit(request, body, span);
    else if (body->member == KEY_GENERATION_CONFIG)
        request->generation = settings_of(request->walk->text, span);
    else if (body->member == KEY_STREAM_OPTIONS)
        request->stream_options = settings_of(request->walk->text, span);
    else if (body->member == KEY_GENERATE)
        request->generates = type != JSON_TOKEN_FALSE;
    else if (!is_set)
        return;
    else if (body->member == KEY_STREAM)
        request->streams = true;
    else if (body->member == KEY_CHOICES)
        note_choices(request, value);
    else if (body->member == KEY_PROMPT && request->is_completion)
        note_prompts(request, value);
    else if (body->member == KEY_SERVICE_TIER || body->member == KEY_SPEED)
        note_tier(request, value);
    else if (body->member == KEY_BACKGROUND)
        request->unmetered = "a request in the background bills after its reply";
    else if (body->member == KEY_FALLBACKS)
        request->unmetered = "it may fall back on a model with another price";
    else
        note_body_tool(request, body, type == JSON_TOKEN_OBJECT);
}

/* `frame` is the value of a member of the request. */
static void note_setting(struct model_request *request, const struct frame *frame, struct span span)
{
    struct slice value = span_text(request->walk->text, span);

    if (frame->key == KEY_GENERATION_CONFIG && request->form == FORM_GEMINI) {
        if (frame->member == KEY_MAX_OUTPUT_TOKENS)
            note_limit(request, span, 0);
        if (frame->member == KEY_CHOICES)
            note_choices(request, value);
    } else if (frame->key == KEY_STREAM_OPTIONS && frame->member == KEY_INCLUDE_USAGE) {
        request->include_usage = span;
        request->wants_usage = json_text_type(value) == JSON_TOKEN_TRUE;
    } else if (frame->key == KEY_THINKING && frame->member == KEY_BUDGET_TOKENS) {
        request->thinking = span;
        request->thinking_tokens = count_of(value, TOKENS_MAX);
    } else if (frame->key == KEY_TOOL_CHOICE && frame->member == KEY_TYPE) {
        request->walk->choice_type = span;
    } else if (frame->key == KEY_TOOL_CHOICE && frame->member == KEY_NAME) {
        request->walk->choice_name = span;
    }
}

/* Compatible servers take a URL in place of a file's bytes or id. */
static bool has_scheme(struct slice string)
{
    struct buffer scratch = {0};
    struct slice start = slice_starts_with(string, SLICE("\"data:"))
                             ? SLICE("")
                             : slice_take(json_text_string(string, &scratch), SCHEME_MAX);
    bool found = start.length && memchr(start.data, ':', start.length);

    buffer_free(&scratch);
    return found;
}

static void note_url(struct model_request *request, const struct frame *frame, struct span span)
{
    enum key key = frame->member == KEY_URL || !frame->is_object ? frame->key : frame->member;
    bool is_mcp = key == KEY_SERVER_URL || (key == KEY_MCP_SERVERS && frame->member == KEY_URL);

    if (is_mcp || key == KEY_FETCHED || (key == KEY_SOURCE && frame->member == KEY_URL) ||
        (key == KEY_REFERENCE && has_scheme(span_text(request->walk->text, span))))
        add_url(request, span, is_mcp);
}

static bool is_own_list(const struct frame *holder)
{
    return holder->is_object ? holder->is_body : holder[-1].is_body;
}

static void note_gemini_tool(struct model_request *request, const struct frame *tool)
{
    enum provider_tool kind = tool_of_gemini_key(span_text(request->walk->text, tool->name));

    if (kind != TOOL_OF_CLIENT)
        add_tool(request,
                 (struct tool_use){kind, tool->current, .is_listed = is_own_list(tool - 1)});
    else
        request->client_tools += is_own_list(tool - 1);
}

/* A value inside `frame` has ended. */
static void end_value(struct model_request *request, struct frame *frame, struct span span)
{
    const struct frame *top = request->walk->frames;
    char first = request->walk->text.data[span.start];

    frame->current.span.end = span.end;
    if (frame->is_free_form || frame == top)
        return;
    if (frame->is_tool && request->form == FORM_GEMINI)
        note_gemini_tool(request, frame);
    if (first == '"')
        note_url(request, frame, span);
    if (frame->member == KEY_NONE)
        return;
    request->has_hidden_input |= frame->member == KEY_REFERENCE && first != 'n';
    if (frame->member == KEY_TYPE)
        frame->type = span;
    if (frame->member == KEY_NAME)
        frame->tool_name = span;
    if (frame == top + 1 && frame->member == KEY_MODEL)
        request->model = span;
    if (frame->is_body)
        note_body_member(request, frame, span);
    else if (frame[-1].is_body)
        note_setting(request, frame, span);
}

static void end_tool(struct model_request *request, const struct frame *tool, struct span span)
{
    struct frame *list = (struct frame *)tool - 1;
    struct item item = list->current;
    size_t count;
    struct tool_use *uses = model_request_tools(request, &count);

    item.span.end = span.end;
    if (request->form == FORM_GEMINI) {
        for (size_t i = tool->first_tool; i < count; i++) {
            uses[i].holder = item;
            uses[i].members = tool->count;
        }
        return;
    }

    enum provider_tool kind =
        tool_of_type(request->form, span_text(request->walk->text, tool->type), tool->is_hosted);

    if (kind != TOOL_OF_CLIENT)
        add_tool(request, (struct tool_use){kind, item, .is_listed = is_own_list(list),
                                            .type = tool->type, .name = tool->tool_name});
    else
        request->client_tools += is_own_list(list);
}

/* An item of an earlier response, by its id. It may leave out its type, which no other item can
 * with just one member. */
static bool is_item_reference(struct slice text, const struct frame *item)
{
    struct slice type = span_text(text, item->type);

    return item->count == 1 || json_text_type(type) == JSON_TOKEN_NULL ||
           json_text_equals(type, SLICE("item_reference"));
}

static void end_container(struct model_request *request, struct frame *frame, uint32_t end)
{
    struct span span = {frame->start, end};

    if (frame->is_tool)
        end_tool(request, frame, span);
    if (frame->key == KEY_ENVIRONMENT && frame[-1].is_tool && frame->is_object)
        frame[-1].is_hosted =
            !json_text_equals(span_text(request->walk->text, frame->type), SLICE("local"));
    if (frame->key == KEY_INPUT && frame->is_object && !frame->is_free_form)
        request->has_hidden_input |= is_item_reference(request->walk->text, frame);
    if (frame == request->walk->frames + 1)
        request->type = frame->type;
    end_value(request, frame - 1, span);
}

/* An element, or a member's key, has begun. */
static void begin_item(struct model_request *request, struct frame *frame, uint32_t start)
{
    size_t count;
    struct tool_use *uses = model_request_tools(request, &count);

    for (size_t i = frame->unended; frame->count && i < count; i++) {
        if (uses[i].item.span.start == frame->current.span.start)
            uses[i].item.next_start = start;
        if (uses[i].holder.span.start == frame->current.span.start)
            uses[i].holder.next_start = start;
    }
    frame->unended = count;
    frame->current = (struct item){{start, 0}, frame->current.span.end, 0};
    frame->count++;
}

static void begin_container(struct model_request *request, struct frame *outer,
                            const struct json_token *token)
{
    const struct frame *top = request->walk->frames;
    enum key key = outer->is_object ? outer->member : outer->key;
    bool is_object = token->type == JSON_TOKEN_OBJECT;
    bool is_free_form = outer->is_free_form || key == KEY_FREE_FORM ||
                        (key == KEY_INPUT && request->form == FORM_ANTHROPIC);

    outer[1] = (struct frame){
        .is_object = is_object,
        .is_free_form = is_free_form,
        .is_body = is_object &&
                   (request->is_wrapped ? outer == top + 1 && key == KEY_REQUEST : outer == top),
        .is_tool = is_object && !is_free_form && key == KEY_TOOLS,
        .key = key,
        .start = (uint32_t)token->start,
        .first_tool = tool_count(request),
    };
    if (outer[1].is_body)
        request->body_start = (uint32_t)token->end;
}

static void read_key(struct request_walk *walk, struct frame *frame, struct span span)
{
    frame->name = span;
    frame->member = frame->is_free_form ? KEY_NONE : key_named(span_text(walk->text, span));
    if (frame->member <= KEY_REFERENCE || frame->member == KEY_CHOICES)
        return;
    if (frame->seen >> frame->member & 1)
        walk->problem = "it spells a key in two ways, so servers could read either";
    frame->seen |= UINT64_C(1) << frame->member;
}

static void take_token(struct model_request *request, const struct json_token *token)
{
    struct frame *frame = &request->walk->frames[token->depth];
    struct span span = {(uint32_t)token->start, (uint32_t)token->end};

    if (token->type == JSON_TOKEN_OBJECT_END || token->type == JSON_TOKEN_ARRAY_END) {
        end_container(request, frame + 1, span.end);
        return;
    }
    if (token->type == JSON_TOKEN_KEY || !frame->is_object)
        begin_item(request, frame, span.start);
    if (token->type == JSON_TOKEN_KEY)
        read_key(request->walk, frame, span);
    else if (token->type == JSON_TOKEN_OBJECT || token->type == JSON_TOKEN_ARRAY)
        begin_container(request, frame, token);
    else
        end_value(request, frame, span);
}

void model_request_feed(struct model_request *request, struct slice text, bool last)
{
    struct json_token token;

    if (!request->walk) {
        request->walk = xmalloc(sizeof(*request->walk));
        memset(request->walk, 0, offsetof(struct request_walk, frames[1]));
        request->walk->reader.case_depth = 1;
        request->choices = request->generates = 1;
    }
    request->walk->text = text;
    json_reader_extend(&request->walk->reader, text, last);
    while (json_reader_next(&request->walk->reader, &token))
        if (!request->walk->problem)
            take_token(request, &token);
}

static bool same_string(struct slice text, struct span a, struct span b)
{
    struct buffer scratch = {0};
    bool same =
        a.end && b.end &&
        json_text_equals(span_text(text, a), json_text_string(span_text(text, b), &scratch));

    buffer_free(&scratch);
    return same;
}

bool model_request_finish(struct model_request *request, struct slice text, struct diag *diag)
{
    struct request_walk *walk = request->walk;
    size_t count;
    const struct tool_use *uses = model_request_tools(request, &count);
    bool ok = json_reader_finish(&walk->reader, diag) &&
              (!walk->problem || diag_set(diag, "%s", walk->problem)) &&
              (request->body_start || diag_set(diag, "it is not a JSON object"));

    for (size_t i = 0; ok && i < count; i++)
        if (uses[i].is_listed && (same_string(text, uses[i].type, walk->choice_type) ||
                                  same_string(text, uses[i].name, walk->choice_name)))
            request->chosen |= 1U << uses[i].tool;
    if (request->prompts && request->prompts <= CHOICES_MAX)
        request->choices *= request->prompts;
    request->length = (uint32_t)text.length;
    request->walk = NULL;
    free(walk);
    return ok;
}

void model_request_free(struct model_request *request)
{
    size_t count;
    struct fetched_url *urls = model_request_urls(request, &count);

    if (request->walk)
        json_reader_free(&request->walk->reader);
    while (count)
        free(urls[--count].text);
    free(request->walk);
    buffer_free(&request->tools);
    buffer_free(&request->urls);
}

#include "api/mcp.h"

#include "common/text.h"
#include "content/json_check.h"
#include "content/json_text.h"

enum { REQUEST_BYTES_MAX = 4 * 1024 * 1024, ERROR_CODE = -32003 };

/* In `actions->flags`. */
enum { IS_BATCH = 1, MAY_LIST_TOOLS = 2 };

struct reading {
    struct slice method_header, name_header;
    struct buffer method, name, decoded_header;
    struct api_actions *actions;
    struct diag *diag;
};

static struct api_plan plan(const struct api_request *request)
{
    (void)request;
    return (struct api_plan){REQUEST_BYTES_MAX, "an MCP request", NULL};
}

static bool pick(struct slice object, const char *const *keys, size_t count, struct slice *values,
                 struct diag *diag)
{
    const char *ambiguous = json_text_pick(object, keys, count, values);

    return !ambiguous || diag_set(diag, "it spells the key \"%s\" in another case", ambiguous);
}

static bool is_method_name(struct slice method)
{
    for (size_t i = 0; i < method.length; i++)
        if ((uint8_t)method.data[i] <= ' ' || (uint8_t)method.data[i] > '~')
            return false;
    return method.length > 0;
}

/* A name that a header cannot hold comes as =?base64?...?= */
static bool read_headers(const struct api_request *request, struct reading *reading)
{
    struct slice *name = &reading->name_header, opening = SLICE("=?base64?"), type;

    if (!api_media_type(request, &type, reading->diag) ||
        !api_header(request, "Mcp-Method", &reading->method_header, reading->diag) ||
        !api_header(request, "Mcp-Name", name, reading->diag))
        return false;
    if (name->length < opening.length + 2 || !slice_starts_with(*name, opening) ||
        !slice_equals(slice_skip(*name, name->length - 2), SLICE("?=")))
        return true;
    if (!text_from_base64(&reading->decoded_header,
                          slice_skip(slice_take(*name, name->length - 2), opening.length)))
        return diag_set(reading->diag, "its Mcp-Name header is not valid base64");
    *name = buffer_slice(&reading->decoded_header);
    return true;
}

static bool agrees(const char *header, struct slice claimed, struct slice actual, struct diag *diag)
{
    return !claimed.length || slice_equals(claimed, actual) ||
           diag_set(diag, "its %s header does not match its body", header);
}

/* Reads the tool, and checks whatever else Mcp-Name repeats. */
static bool read_name(struct reading *reading, struct slice params, struct api_action *action)
{
    struct slice method = action->facts[MCP_METHOD], value;
    bool calls = slice_equals_nocase(method, SLICE("tools/call"));
    const char *key = slice_starts_with(method, SLICE("resources/")) ? "uri"
                      : slice_starts_with(method, SLICE("tasks/"))   ? "taskId"
                                                                     : "name";

    if (!calls && !reading->name_header.length)
        return true;
    if (!pick(params, &key, 1, &value, reading->diag))
        return false;
    struct slice name = json_text_string(value, &reading->name);
    if (calls && (!name.length || slice_trim(name).length < name.length))
        return diag_set(reading->diag, "its call does not plainly name a tool");
    if (calls)
        action->facts[MCP_TOOL] = name;
    return agrees("Mcp-Name", reading->name_header, name, reading->diag);
}

/* The client's answer to a request of the server has no method, and so no facts. */
static bool read_message(struct reading *reading, struct slice message)
{
    enum { METHOD, PARAMS, ID, RESULT, ERROR };
    static const char *const keys[] = {"method", "params", "id", "result", "error"};
    struct slice values[COUNT_OF(keys)];
    struct api_action action = {0};

    if (!pick(message, keys, COUNT_OF(keys), values, reading->diag))
        return false;
    struct slice method = json_text_string(values[METHOD], &reading->method);
    if (values[METHOD].length ? !is_method_name(method)
                              : !values[RESULT].length && !values[ERROR].length)
        return diag_set(reading->diag, "it is not a JSON-RPC message with a method or a result");
    action.facts[MCP_METHOD] = method;
    if (method.length && values[ID].length <= API_FACT_BYTES_MAX)
        action.reply_key = values[ID];
    if (slice_equals(method, SLICE("tools/list")))
        reading->actions->flags |= MAY_LIST_TOOLS;
    return agrees("Mcp-Method", reading->method_header, method, reading->diag) &&
           read_name(reading, values[PARAMS], &action) &&
           api_actions_add(reading->actions, &action, reading->diag);
}

/* The stream of the server's messages, the end of a session, or the opening of a WebSocket. */
static bool read_bodiless(struct reading *reading, const struct api_request *request)
{
    if (request->is_message || slice_equals(request->method, SLICE("POST")))
        return diag_set(reading->diag, "it is empty");
    reading->actions->flags |= MAY_LIST_TOOLS;
    return agrees("Mcp-Method", reading->method_header, SLICE(""), reading->diag) &&
           api_actions_add(reading->actions, &(struct api_action){0}, reading->diag);
}

static bool read_body(struct reading *reading, struct slice body)
{
    bool batch = json_text_type(body) == JSON_TOKEN_ARRAY;

    /* Case counts in the message and its `params`. A tool's arguments are its own affair. */
    if (!json_check(body, batch ? 3 : 2, reading->diag))
        return false;
    if (!batch)
        return read_message(reading, body);
    reading->actions->flags |= IS_BATCH;
    for (struct slice message; json_text_next_element(&body, &message);)
        if (!read_message(reading, message))
            return false;
    return true;
}

static bool read_request(const struct api_request *request, struct api_actions *actions,
                         struct diag *diag)
{
    struct reading reading = {.actions = actions, .diag = diag};
    bool ok = read_headers(request, &reading) &&
              (request->body.length ? read_body(&reading, slice_trim(request->body))
                                    : read_bodiless(&reading, request));

    buffer_free(&reading.method);
    buffer_free(&reading.name);
    buffer_free(&reading.decoded_header);
    return ok;
}

static void append_error(struct api_reply *reply, struct slice id)
{
    struct buffer sentence = {0};

    api_reply_sentence(reply, &sentence);
    buffer_printf(&reply->body,
                  "{\"jsonrpc\":\"2.0\",\"id\":%.*s,\"error\":{\"code\":%d,\"message\":",
                  SLICE_ARGS(id), ERROR_CODE);
    text_json(&reply->body, buffer_slice(&sentence));
    buffer_append(&reply->body, SLICE(",\"data\":{"));
    api_reply_members(reply, &reply->body);
    buffer_append(&reply->body, SLICE("}}}"));
    buffer_free(&sentence);
}

/* Under the older transport, which puts the session in the URL, a client ignores the body of a 200
 * and waits for the answer on its stream. */
static bool awaits_answer_elsewhere(const struct api_request *request)
{
    return !request->is_message &&
           slice_equals_nocase(slice_take(request->query, strlen("session")), SLICE("session"));
}

static bool refuse(const struct api_request *request, const struct api_actions *actions,
                   struct api_reply *reply)
{
    bool batch = actions->flags & IS_BATCH;
    size_t calls = 0;

    for (size_t i = 0; i < actions->count; i++) {
        if (!actions->at[i].reply_key.length)
            continue;
        if (batch)
            buffer_append_byte(&reply->body, calls ? ',' : '[');
        append_error(reply, actions->at[i].reply_key);
        calls++;
    }
    if (batch && calls)
        buffer_append_byte(&reply->body, ']');
    if (request->is_message && !actions->count)
        append_error(reply, SLICE("null"));
    reply->status = awaits_answer_elsewhere(request) ? 403 : 200;
    reply->content_type = "application/json";
    /* A notification on a WebSocket gets no answer. */
    return calls || request->is_message;
}

static bool wants_answers(const struct api_actions *actions)
{
    return actions->flags & MAY_LIST_TOOLS;
}

static bool offers(struct api_answer *answer, struct slice tool)
{
    struct api_action call = {.facts[MCP_METHOD] = SLICE("tools/call")};
    struct buffer scratch = {0};

    call.facts[MCP_TOOL] = json_text_string(json_text_member(tool, "name"), &scratch);
    bool allowed = answer->allows(answer->context, &call);
    buffer_free(&scratch);
    return allowed;
}

/* `*copied` is how much of the text is in `edited` already. */
static void filter_tools(struct api_answer *answer, struct slice message, size_t *copied)
{
    struct slice tools = json_text_member(json_text_member(message, "result"), "tools");
    struct buffer kept = {0};
    bool changed = false;

    for (struct slice rest = tools, tool; json_text_next_element(&rest, &tool);) {
        if (!offers(answer, tool)) {
            changed = true;
            continue;
        }
        if (buffer_length(&kept))
            buffer_append_byte(&kept, ',');
        buffer_append(&kept, tool);
    }
    if (changed) {
        size_t inside = (size_t)(tools.data - answer->text.data) + 1;
        buffer_append(&answer->edited, slice_skip(slice_take(answer->text, inside), *copied));
        buffer_append(&answer->edited, buffer_slice(&kept));
        *copied = inside + tools.length - 2;
    }
    buffer_free(&kept);
}

/* Leaves out of a list the tools whose calls would be refused, so that an agent does not try them.
 */
static void read_answer(struct api_answer *answer)
{
    struct slice text = slice_trim(answer->text);
    size_t copied = 0;

    if (!text.length || !memmem(text.data, text.length, "\"tools\"", strlen("\"tools\"")) ||
        !json_check(text, 0, NULL))
        return;
    filter_tools(answer, text, &copied);
    for (struct slice message; json_text_next_element(&text, &message);)
        filter_tools(answer, message, &copied);
    if (copied)
        buffer_append(&answer->edited, slice_skip(answer->text, copied));
}

const struct api mcp_api = {
    .name = "mcp",
    .title = "MCP",
    .facts = {[MCP_METHOD] = {.name = "method"}, [MCP_TOOL] = {.name = "tool"}},
    .plan = plan,
    .read = read_request,
    .refuse = refuse,
    .wants_answers = wants_answers,
    .read_answer = read_answer,
};

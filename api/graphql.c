#include "api/graphql.h"

#include <openssl/sha.h>

#include "api/github.h"
#include "api/graphql_document.h"
#include "common/text.h"
#include "content/json_check.h"
#include "content/json_text.h"

enum { REQUEST_BYTES_MAX = 4 * 1024 * 1024 };

/* In `actions->flags`. */
enum { REVEALS_IDS = 1 };

/* The parameters of a request. From STORED on they name a document that the server keeps. */
enum { QUERY, OPERATION_NAME, VARIABLES, EXTENSIONS, STORED };
static const char *const parameters[] = {
    "query",      "operationName", "variables", "extensions",  "id",
    "documentId", "doc_id",        "queryId",   "operationId",
};
enum { PARAMETER_COUNT = COUNT_OF(parameters) };

struct reading {
    const struct api_request *request;
    bool on_github, is_batch;
    struct github_lookup lookup;
    struct buffer scratch[STORED], repository;
    struct api_actions *actions;
    struct diag *diag;
};

static struct api_plan plan(const struct api_request *request)
{
    (void)request;
    return (struct api_plan){REQUEST_BYTES_MAX, "a GraphQL request", NULL};
}

static bool add_field(const struct graphql_field *field, void *context)
{
    struct reading *reading = context;
    struct api_action action = {
        .facts = {[GRAPHQL_OP] = field->operation, [GRAPHQL_FIELD] = field->name}};

    if (reading->on_github) {
        buffer_clear(&reading->repository);
        action.facts[GRAPHQL_THROUGH] =
            github_repository_of(&reading->lookup, field, &reading->repository);
        action.facts[GRAPHQL_REPOSITORY] = buffer_slice(&reading->repository);
        action.reply_key = slice_take(field->key, API_FACT_BYTES_MAX);
    }
    return api_actions_add(reading->actions, &action, reading->diag);
}

/* A server may run what it has stored under the hash, whatever document comes with it. */
static bool check_hash(struct slice extensions, struct slice document, struct diag *diag)
{
    static const char *const keys[] = {"persistedQuery", "sha256Hash"};
    unsigned char digest[SHA256_DIGEST_LENGTH];
    struct slice persisted, hash;
    struct buffer hex = {0};
    bool clear = !json_text_pick(extensions, &keys[0], 1, &persisted);

    if (clear && !persisted.length)
        return true;
    SHA256((const unsigned char *)document.data, document.length, digest);
    text_hex(&hex, (struct slice){(const char *)digest, sizeof(digest)});
    bool matches = clear && !json_text_pick(persisted, &keys[1], 1, &hash) &&
                   json_text_equals(hash, buffer_slice(&hex));
    buffer_free(&hex);
    return matches || diag_set(diag, "the hash of its persisted query is not that of its document");
}

/* The first two values are plain text, and the others JSON. */
static bool read_parameters(struct reading *reading, const struct slice values[PARAMETER_COUNT])
{
    for (size_t i = STORED; i < PARAMETER_COUNT; i++)
        if (values[i].length && !slice_equals(values[i], SLICE("null")))
            return diag_set(reading->diag, "its \"%s\" may name a stored document", parameters[i]);
    if (!values[QUERY].length)
        return diag_set(reading->diag, "it has no \"query\"; a persisted query cannot be judged "
                                       "without its document");
    if (json_text_type(values[EXTENSIONS]) == JSON_TOKEN_STRING)
        return diag_set(reading->diag, "its \"extensions\" are not an object");
    reading->lookup.variables = values[VARIABLES];
    if (reading->on_github && !reading->is_batch && github_answer_is_plain(values[QUERY]))
        reading->actions->flags |= REVEALS_IDS;
    return check_hash(values[EXTENSIONS], values[QUERY], reading->diag) &&
           graphql_document_visit(values[QUERY], values[OPERATION_NAME], reading->on_github,
                                  add_field, reading, reading->diag);
}

static bool read_object(struct reading *reading, struct slice object)
{
    struct slice values[PARAMETER_COUNT];
    const char *ambiguous = json_text_pick(object, parameters, PARAMETER_COUNT, values);

    if (ambiguous)
        return diag_set(reading->diag, "it spells the key \"%s\" in another case", ambiguous);
    for (size_t i = QUERY; i <= OPERATION_NAME; i++) {
        enum json_token_type type = json_text_type(values[i]);
        if (type != JSON_TOKEN_NONE && type != JSON_TOKEN_NULL && type != JSON_TOKEN_STRING)
            return diag_set(reading->diag, "its \"%s\" is not a string", parameters[i]);
        values[i] = json_text_string(values[i], &reading->scratch[i]);
    }
    return read_parameters(reading, values);
}

static struct slice form_decode(struct slice text, struct buffer *out)
{
    buffer_clear(out);
    while (text.length) {
        size_t before = text.length;
        struct slice word = slice_split(&text, '+');
        text_from_percent(out, word);
        if (word.length < before)
            buffer_append_byte(out, ' ');
    }
    return buffer_slice(out);
}

/* Which parameter some framework takes this name for, or -1. They trim it, ignore its case, and
 * read NAME[KEY] and [NAME] as NAME. */
static int parameter_meant(struct slice name)
{
    while (name.length && strchr(" []", name.data[0]))
        name = slice_skip(name, 1);
    for (int i = 0; i < PARAMETER_COUNT; i++) {
        size_t length = strlen(parameters[i]);
        if (slice_equals_nocase(slice_take(name, length), slice_of(parameters[i])) &&
            (name.length == length || strchr(" [].", name.data[length])))
            return i;
    }
    return -1;
}

/* Whether a server that reads `text` as a form finds a parameter in it. Some part it at ; too. */
static bool form_has_parameters(struct slice text)
{
    struct buffer name = {0};
    bool found = false;

    while (text.length && !found) {
        for (struct slice pairs = slice_split(&text, '&'); pairs.length && !found;) {
            struct slice pair = slice_split(&pairs, ';');
            found = parameter_meant(form_decode(slice_split(&pair, '='), &name)) >= 0;
        }
    }
    buffer_free(&name);
    return found;
}

static bool read_form(struct reading *reading, struct slice text)
{
    struct slice values[PARAMETER_COUNT] = {0};
    struct buffer decoded = {0};
    unsigned seen = 0;
    bool ok = !memchr(text.data, ';', text.length) ||
              diag_set(reading->diag, "servers differ on whether a ; parts its parameters");

    while (ok && text.length) {
        struct slice value = slice_split(&text, '&');
        struct slice name = form_decode(slice_split(&value, '='), &decoded);
        int i = parameter_meant(name);
        if (i < 0)
            continue;
        if (seen & 1U << i || !slice_equals(name, slice_of(parameters[i])))
            ok = diag_set(reading->diag, "its \"%s\" could be read in two ways", parameters[i]);
        seen |= 1U << i;
        values[i] = i < STORED ? slice_trim(form_decode(value, &reading->scratch[i])) : value;
        if (i == QUERY)
            values[i] = buffer_slice(&reading->scratch[i]);
        else if ((i == VARIABLES || i == EXTENSIONS) && values[i].length)
            ok = ok && json_check(values[i], 0, reading->diag);
    }
    buffer_free(&decoded);
    return ok && read_parameters(reading, values);
}

static bool read_json(struct reading *reading, struct slice text)
{
    reading->is_batch = json_text_type(text) == JSON_TOKEN_ARRAY;
    if (!json_check(text, reading->is_batch ? 2 : 1, reading->diag))
        return false;
    if (!reading->is_batch)
        return read_object(reading, text);
    for (struct slice object; json_text_next_element(&text, &object);)
        if (!read_object(reading, object))
            return false;
    return true;
}

/* No GraphQL document starts so. */
static bool looks_like_json(struct slice text)
{
    return slice_starts_with(text, SLICE("[")) ||
           (slice_starts_with(text, SLICE("{")) &&
            slice_starts_with(slice_trim(slice_skip(text, 1)), SLICE("\"")));
}

/* The label may choose among the readings of a body, but JSON is JSON under any. */
static bool read_body(struct reading *reading)
{
    struct slice body = reading->request->body, type;

    if (!api_media_type(reading->request, &type, reading->diag))
        return false;
    if (form_has_parameters(reading->request->query))
        return diag_set(reading->diag, "it has parameters in both its URL and its body");
    if (slice_equals_nocase(slice_take(type, strlen("multipart/")), SLICE("multipart/")))
        return diag_set(reading->diag, "its body is multipart");
    bool is_json = slice_equals_nocase(type, SLICE("application/json"));
    if (!is_json && !looks_like_json(slice_trim(body)) &&
        slice_equals_nocase(type, SLICE("application/x-www-form-urlencoded")))
        return read_form(reading, body);
    /* Some servers take any body that is not labelled as JSON for a form. */
    if (!is_json && memchr(body.data, '=', body.length) && form_has_parameters(body))
        return diag_set(reading->diag, "its body could also be read as a form");
    if (is_json || looks_like_json(slice_trim(body)))
        return read_json(reading, slice_trim(body));
    return read_parameters(reading, (struct slice[PARAMETER_COUNT]){[QUERY] = body});
}

static bool add_session_action(struct reading *reading)
{
    return api_actions_add(reading->actions, &(struct api_action){0}, reading->diag);
}

/* The protocols graphql-transport-ws and, before it, graphql-ws. */
static bool read_message(struct reading *reading)
{
    enum { TYPE, PAYLOAD, DOCUMENT };
    static const char *const keys[] = {"type", "payload", "query"};
    static const char *const idle[] = {
        "connection_init", "connection_terminate", "ping", "pong", "complete", "stop"};
    struct slice text = slice_trim(reading->request->body), values[COUNT_OF(keys)];

    if (!json_check(text, 2, reading->diag))
        return false;
    if (json_text_pick(text, keys, COUNT_OF(keys), values) || values[DOCUMENT].length)
        return diag_set(reading->diag, "its keys could be read in two ways");
    if (json_text_equals(values[TYPE], SLICE("subscribe")) ||
        json_text_equals(values[TYPE], SLICE("start")))
        return read_object(reading, values[PAYLOAD]);
    for (size_t i = 0; i < COUNT_OF(idle); i++)
        if (json_text_equals(values[TYPE], slice_of(idle[i])))
            return add_session_action(reading);
    return diag_set(reading->diag, "its \"type\" is not one of GraphQL over WebSocket");
}

static bool read_request(const struct api_request *request, struct api_actions *actions,
                         struct diag *diag)
{
    struct reading reading = {
        .request = request,
        .on_github = slice_equals(request->host, SLICE(GITHUB_API_HOST)),
        .lookup.request = request,
        .actions = actions,
        .diag = diag,
    };
    bool ok;

    if (request->is_message)
        ok = read_message(&reading);
    else if (request->body.length)
        ok = read_body(&reading);
    else if (form_has_parameters(request->query))
        ok = read_form(&reading, request->query);
    else if (request->opens_websocket || slice_equals(request->method, SLICE("OPTIONS")))
        ok = add_session_action(&reading);
    else
        ok = read_parameters(&reading, (struct slice[PARAMETER_COUNT]){0});
    for (size_t i = 0; i < STORED; i++)
        buffer_free(&reading.scratch[i]);
    buffer_free(&reading.repository);
    return ok;
}

static void append_error(struct api_reply *reply, struct slice sentence)
{
    buffer_append(&reply->body, SLICE("{\"message\":"));
    text_json(&reply->body, sentence);
    buffer_append(&reply->body, SLICE(",\"extensions\":{\"code\":\"FORBIDDEN\","));
    api_reply_members(reply, &reply->body);
    buffer_append(&reply->body, SLICE("}}"));
}

static bool refuse_message(struct slice message, struct slice sentence, struct api_reply *reply)
{
    struct slice id = json_check(message, 0, NULL) ? json_text_member(message, "id") : SLICE("");
    bool is_list = !json_text_equals(json_text_member(message, "type"), SLICE("start"));

    if (!id.length || id.length > API_FACT_BYTES_MAX)
        return false;
    buffer_printf(&reply->body, "{\"type\":\"error\",\"id\":%.*s,\"payload\":%s", SLICE_ARGS(id),
                  is_list ? "[" : "");
    append_error(reply, sentence);
    buffer_append(&reply->body, is_list ? SLICE("]}") : SLICE("}"));
    return true;
}

/* Clients show `errors`; `reason` and `fix` are where other denials have them. */
static bool refuse(const struct api_request *request, const struct api_actions *actions,
                   struct api_reply *reply)
{
    struct buffer sentence = {0};
    bool answered = true;

    (void)actions;
    api_reply_sentence(reply, &sentence);
    if (request->is_message) {
        answered = refuse_message(request->body, buffer_slice(&sentence), reply);
    } else {
        buffer_append(&reply->body, SLICE("{\"errors\":["));
        append_error(reply, buffer_slice(&sentence));
        buffer_append(&reply->body, SLICE("],"));
        api_reply_members(reply, &reply->body);
        buffer_append(&reply->body, SLICE("}\n"));
    }
    reply->status = 403;
    reply->content_type = "application/json";
    buffer_free(&sentence);
    return answered;
}

static bool wants_answers(const struct api_actions *actions)
{
    return actions->flags & REVEALS_IDS;
}

const struct api graphql_api = {
    .name = "graphql",
    .title = "GraphQL",
    .facts =
        {
            [GRAPHQL_OP] = {"op", .values = "query mutation subscription"},
            [GRAPHQL_FIELD] = {.name = "field"},
            [GRAPHQL_REPOSITORY] = {"repository", .phrase = "in *", .host = GITHUB_API_HOST},
            [GRAPHQL_THROUGH] = {"through", .phrase = "through *", .host = GITHUB_API_HOST,
                                 .only_explains = true},
        },
    .plan = plan,
    .read = read_request,
    .refuse = refuse,
    .wants_answers = wants_answers,
    .read_answer = github_learn_ids,
};

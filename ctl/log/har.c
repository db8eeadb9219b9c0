/* `egressctl log har`: captures as HAR 1.2, written an entry at a time. Members of our own start
 * with an underscore, as the format asks, and WebSocket messages are as Chrome writes them. */
#include <inttypes.h>
#include <stdlib.h>

#include "common/control/message.h"
#include "common/text.h"
#include "common/units.h"
#include "ctl/cli/output.h"
#include "ctl/log/capture_file.h"
#include "ctl/log/commands.h"
#include "ctl/log/filter.h"

struct export
{
    const struct state *state;
    uint64_t written, missing, edited;
};

static json_int_t number_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static json_t *string_of(struct slice bytes)
{
    char *text = slice_dup(bytes);
    json_t *string = message_string(text);

    free(text);
    return string;
}

static json_t *pair(struct slice name, struct slice value)
{
    return must(json_pack("{so so}", "name", string_of(name), "value", string_of(value)));
}

static struct slice field_part(const json_t *fields, size_t index, size_t part)
{
    return capture_text(json_array_get(json_array_get(fields, index), part));
}

static bool is_usual_coding(struct slice value)
{
    return slice_equals(value, SLICE("gzip")) || slice_equals(value, SLICE("deflate")) ||
           slice_equals(value, SLICE("br")) || slice_equals(value, SLICE("zstd"));
}

/* Readers apply the coding again, and mitmproxy refuses the whole file if it does not know one. */
static json_t *list_fields(const json_t *fields)
{
    json_t *list = must(json_array());
    size_t codings = 0;

    for (size_t i = 0; i < json_array_size(fields); i++) {
        struct slice name = field_part(fields, i, 0), value = field_part(fields, i, 1);

        if (slice_equals_nocase(name, SLICE("content-encoding")) &&
            (codings++ || !is_usual_coding(value)))
            name = SLICE("X-Original-Content-Encoding");
        json_array_append_new(list, pair(name, value));
    }
    return list;
}

static json_t *field_value(const json_t *message, const char *name)
{
    const json_t *fields = json_object_get(message, "headers");

    for (size_t i = 0; i < json_array_size(fields); i++)
        if (slice_equals_nocase(field_part(fields, i, 0), slice_of(name)))
            return string_of(field_part(fields, i, 1));
    return json_string("");
}

static json_t *list_query(struct slice url)
{
    json_t *list = must(json_array());

    for (slice_split(&url, '?'); url.length;) {
        struct slice value = slice_split(&url, '&');
        struct buffer plain_name = {0}, plain_value = {0};

        text_from_percent(&plain_name, slice_split(&value, '='));
        text_from_percent(&plain_value, value);
        json_array_append_new(list, pair(buffer_slice(&plain_name), buffer_slice(&plain_value)));
        buffer_free(&plain_name);
        buffer_free(&plain_value);
    }
    return list;
}

/* A Cookie field has several; a Set-Cookie field has one, and then its attributes. */
static json_t *list_cookies(const json_t *message, const char *name, bool several)
{
    const json_t *fields = json_object_get(message, "headers");
    json_t *list = must(json_array());

    for (size_t i = 0; i < json_array_size(fields); i++) {
        struct slice rest = field_part(fields, i, 1);

        for (bool more = slice_equals_nocase(field_part(fields, i, 0), slice_of(name));
             more && rest.length; more = several) {
            struct slice value = slice_trim(slice_split(&rest, ';'));
            struct slice cookie = slice_split(&value, '=');

            json_array_append_new(list, pair(cookie, value));
        }
    }
    return list;
}

/* The format wants a URI, and a target may hold bytes that none may (RFC 3986, section 2). */
static json_t *make_url(struct slice url)
{
    const char *path = url.length > 8 ? memchr(url.data + 8, '/', url.length - 8) : NULL;
    struct buffer out = {0};

    for (size_t i = 0; i < url.length; i++) {
        unsigned char c = (unsigned char)url.data[i];
        bool is_escape = i + 2 < url.length && text_hex_digit(url.data[i + 1]) >= 0 &&
                         text_hex_digit(url.data[i + 2]) >= 0;

        if (c <= ' ' || c > '~' || strchr("\"<>\\^`{|}", c) || (c == '%' && !is_escape) ||
            (strchr("[]", c) && path && url.data + i > path))
            buffer_printf(&out, "%%%02X", c);
        else
            buffer_append_byte(&out, (char)c);
    }

    json_t *string = json_string(buffer_text(&out));

    buffer_free(&out);
    return string;
}

/* Adds a body's bytes as `key`. HAR has an "encoding" for responses only. */
static json_t *add_body(json_t *object, const json_t *body, const char *key, const char *encoding)
{
    json_t *base64 = json_object_get(body, "base64"), *text = json_object_get(body, "text");
    struct buffer remark = {0};

    json_object_set_new(must(object), key,
                        base64 || text ? json_incref(base64 ? base64 : text) : json_string(""));
    if (base64)
        json_object_set_new(object, encoding, json_string("base64"));
    capture_body_remark(body, &remark);
    if (buffer_length(&remark))
        json_object_update_new(
            object,
            json_pack("{so sb}", "comment", string_of(buffer_slice(&remark)), "_partial", true));
    else if (base64 && encoding[0] == '_')
        json_object_set_new(object, "comment", json_string("binary, and so in base64"));
    buffer_free(&remark);
    return object;
}

static json_t *add_common(json_t *object, const json_t *message, const char *version)
{
    const json_t *body = json_object_get(message, "body");
    const json_t *trailers = json_object_get(message, "trailers");
    json_t *coding = field_value(message, "content-encoding");
    bool size_is_known =
        body && !json_string_length(coding) && !json_object_get(body, "unreadable");

    json_object_update_new(
        must(object), json_pack("{ss so si sI so*}", "httpVersion", version, "headers",
                                list_fields(json_object_get(message, "headers")), "headersSize", -1,
                                "bodySize", size_is_known ? number_at(body, "size") : -1,
                                "_trailers", trailers ? list_fields(trailers) : NULL));
    json_decref(coding);
    return object;
}

static json_t *make_request(const json_t *capture)
{
    const json_t *request = json_object_get(capture, "request");
    const json_t *body = json_object_get(request, "body");
    struct slice url = capture_text(json_object_get(capture, "url"));
    json_t *object =
        json_pack("{ss so so so}", "method", message_text(request, "method"), "url", make_url(url),
                  "cookies", list_cookies(request, "cookie", true), "queryString", list_query(url));

    if (number_at(body, "size") || json_object_get(body, "unreadable") ||
        json_object_get(body, "incomplete"))
        json_object_set_new(
            object, "postData",
            add_body(json_pack("{so}", "mimeType", field_value(request, "content-type")), body,
                     "text", "_encoding"));
    return add_common(object, request, message_text(request, "version"));
}

/* A reader turns text back into bytes by the charset of its type, which is Latin-1 unless that says
 * otherwise. Base64 keeps the bytes as they were. */
static json_t *keep_bytes_exact(json_t *content)
{
    struct slice text = capture_text(json_object_get(content, "text"));
    const char *type = message_text(content, "mimeType");
    struct buffer base64 = {0};
    bool is_ascii = true;

    for (size_t i = 0; i < text.length; i++)
        is_ascii &= (unsigned char)text.data[i] < 0x80;
    if (strcasestr(type, "charset=utf-8") ||
        (!strcasestr(type, "charset=") && (is_ascii || strstr(type, "json"))) ||
        json_object_get(content, "encoding"))
        return content;
    text_base64(&base64, text);
    json_object_update_new(
        content, json_pack("{ss ss}", "text", buffer_text(&base64), "encoding", "base64"));
    buffer_free(&base64);
    return content;
}

/* The proxy's own answer is not captured, but the record has its status and its reason. */
static json_t *make_response(const json_t *capture, const struct record *record)
{
    const json_t *response = json_object_get(capture, "response");
    const json_t *body = json_object_get(response, "body");
    json_t *content = json_pack("{sI so}", "size", number_at(body, "size"), "mimeType",
                                field_value(response, "content-type"));
    json_t *object = json_pack("{si ss so so so}", "status", record->status, "statusText",
                               message_text(response, "phrase"), "cookies",
                               list_cookies(response, "set-cookie", false), "redirectURL",
                               field_value(response, "location"), "content",
                               keep_bytes_exact(add_body(content, body, "text", "encoding")));

    if (record->detail.length)
        json_object_set_new(object, "comment", string_of(record->detail));
    return add_common(
        object, response,
        message_text(response ? response : json_object_get(capture, "request"), "version"));
}

static json_t *list_messages(const json_t *capture)
{
    const json_t *messages = json_object_get(capture, "messages");
    json_t *list = messages ? must(json_array()) : NULL;
    int64_t started_ms = 0;

    time_parse(slice_of(message_text(capture, "started")), &started_ms, NULL);
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        bool sent = strcmp(message_text(message, "from"), "sandbox") == 0;
        json_t *object = json_pack("{ss sf sI}", "type", sent ? "send" : "receive", "time",
                                   ((double)started_ms + (double)number_at(message, "ms")) / 1000,
                                   "opcode", number_at(message, "opcode"));

        json_array_append_new(list, add_body(object, message, "data", "_encoding"));
    }
    return list;
}

static json_t *optional(struct slice text)
{
    return text.length ? string_of(text) : NULL;
}

static json_t *make_entry(const json_t *capture, const struct log_entry *entry)
{
    const struct record *record = &entry->record;
    json_int_t whole = (json_int_t)record->ms, wait = number_at(capture, "wait_ms");

    if (!json_object_get(capture, "response") || wait > whole)
        wait = whole;

    json_t *object = must(
        json_pack("{ss sI so so s{} s{si sI sI} so* so* sO*}", "startedDateTime",
                  message_text(capture, "started"), "time", whole, "request", make_request(capture),
                  "response", make_response(capture, record), "cache", "timings", "send", 0, "wait",
                  wait, "receive", whole - wait, "serverIPAddress", optional(entry->address),
                  "_webSocketMessages", list_messages(capture), "_webSocketMessagesOmitted",
                  json_object_get(capture, "messages_omitted")));

    json_object_update_new(
        object, json_pack("{sI so* so* so* so* so* so*}", "_seq", (json_int_t)entry->seq,
                          "_sandbox", optional(record->sandbox), "_verdict",
                          optional(entry->verdict), "_reason", optional(entry->reason), "_pid",
                          record->pid ? json_integer((json_int_t)record->pid) : NULL, "_program",
                          optional(record->program), "_cwd", optional(record->cwd)));
    return object;
}

static void print_start(void)
{
    printf("{\"log\":{\"version\":\"1.2\",\"creator\":{\"name\":\"egressctl\",\"version\":\"%s\"},"
           "\"entries\":[\n",
           PACKAGE_VERSION);
}

static void visit(void *context, const struct log_entry *entry)
{
    struct export *export = context;
    json_t *capture;
    enum capture_state found = capture_file_read(export->state, &entry->record, &capture, NULL);

    export->edited += found == CAPTURE_EDITED;
    export->missing += found != CAPTURE_NONE && found != CAPTURE_INTACT && found != CAPTURE_EDITED;
    if (found != CAPTURE_INTACT)
        return;
    if (export->written++)
        putchar(',');
    else
        print_start();
    print_json(make_entry(capture, entry));
    json_decref(capture);
}

static int finish(const struct export *export)
{
    if (!export->written)
        print_start();
    puts("]}}");
    if (export->missing)
        warning("captures left out, as they were dropped or are no longer kept: %" PRIu64,
                export->missing);
    else if (!export->written && !export->edited)
        warning("no such request was captured; see `egressctl capture --help`");
    return export->edited ? fail(EXIT_REFUSED,
                                 "captures left out, as they were edited: %" PRIu64
                                 "; see `egressctl log verify`",
                                 export->edited)
                          : EXIT_DONE;
}

int log_command_har(struct invocation *invocation)
{
    struct export export = {.state = &invocation->state};
    struct filter filter;
    struct diag diag;
    int status;

    if (!filter_parse(&filter, invocation, invocation->operands[0], &diag))
        status = fail_with(EXIT_USAGE, &diag);
    else if (!filter_scan(&filter, &invocation->state, visit, &export, &diag))
        status = fail_with(EXIT_REFUSED, &diag);
    else
        status = finish(&export);
    filter_free(&filter);
    return status;
}

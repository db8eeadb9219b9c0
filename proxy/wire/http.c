#include "proxy/wire/http.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/alloc.h"

enum { TEXT_BLOCK_SIZE = 768, FIRST_CAPACITY = 16 };

struct http_text {
    struct http_text *older;
    size_t used, size;
    char bytes[];
};

struct slice http_fields_keep(struct http_fields *fields, struct slice bytes)
{
    struct http_text *text = fields->text;

    if (bytes.length == 0)
        return SLICE("");
    if (!text || text->size - text->used < bytes.length) {
        size_t size = bytes.length > TEXT_BLOCK_SIZE ? bytes.length : TEXT_BLOCK_SIZE;

        text = xmalloc(sizeof(*text) + size);
        *text = (struct http_text){.older = fields->text, .size = size};
        fields->text = text;
    }

    struct slice kept = {memcpy(text->bytes + text->used, bytes.data, bytes.length), bytes.length};

    text->used += bytes.length;
    return kept;
}

void http_fields_add(struct http_fields *fields, struct slice name, struct slice value)
{
    if (fields->count == fields->capacity) {
        fields->capacity = fields->capacity ? fields->capacity * 2 : FIRST_CAPACITY;
        fields->items = xreallocarray(fields->items, fields->capacity, sizeof(*fields->items));
    }
    fields->items[fields->count++] = (struct http_field){.name = name, .value = value};
}

const struct http_field *http_fields_find(const struct http_fields *fields, struct slice name)
{
    for (size_t i = 0; i < fields->count; i++)
        if (slice_equals_nocase(fields->items[i].name, name))
            return &fields->items[i];
    return NULL;
}

struct slice http_fields_get(const struct http_fields *fields, struct slice name)
{
    const struct http_field *field = http_fields_find(fields, name);

    return field ? field->value : SLICE("");
}

void http_fields_remove(struct http_fields *fields, struct slice name)
{
    size_t kept = 0;

    for (size_t i = 0; i < fields->count; i++)
        if (!slice_equals_nocase(fields->items[i].name, name))
            fields->items[kept++] = fields->items[i];
    fields->count = kept;
}

void http_fields_set(struct http_fields *fields, struct slice name, struct slice value)
{
    http_fields_remove(fields, name);
    http_fields_add(fields, name, http_fields_keep(fields, value));
}

void http_fields_set_sensitive(struct http_fields *fields, struct slice name, struct slice value)
{
    http_fields_set(fields, name, value);
    fields->items[fields->count - 1].sensitive = true;
}

void http_fields_copy(struct http_fields *fields, const struct http_fields *from)
{
    for (size_t i = 0; i < from->count; i++) {
        struct slice name = http_fields_keep(fields, from->items[i].name);

        http_fields_add(fields, name, http_fields_keep(fields, from->items[i].value));
        fields->items[fields->count - 1].sensitive = from->items[i].sensitive;
    }
}

size_t http_fields_size(const struct http_fields *fields)
{
    size_t size = 0;

    for (size_t i = 0; i < fields->count; i++)
        size += fields->items[i].name.length + strlen(": \r\n") + fields->items[i].value.length;
    return size;
}

void http_fields_free(struct http_fields *fields)
{
    for (struct http_text *text = fields->text, *older; text; text = older) {
        older = text->older;
        free(text);
    }
    free(fields->items);
    *fields = (struct http_fields){0};
}

void http_head_set_authority(struct http_head *head, struct slice authority)
{
    head->authority = http_fields_keep(&head->fields, authority);
    for (size_t i = 0; i < head->fields.count; i++)
        if (slice_equals_nocase(head->fields.items[i].name, SLICE("host")))
            head->fields.items[i].value = head->authority;
}

void http_head_set_length(struct http_head *head, uint64_t length)
{
    char text[24];

    snprintf(text, sizeof(text), "%" PRIu64, length);
    http_fields_set(&head->fields, SLICE("Content-Length"), slice_of(text));
    head->framing = length ? FRAMING_LENGTH : FRAMING_NONE;
    head->length = length;
}

void http_head_copy_response(struct http_head *copy, const struct http_head *response)
{
    *copy = (struct http_head){.version = response->version,
                               .status = response->status,
                               .framing = response->framing,
                               .length = response->length,
                               .closes = response->closes,
                               .keeps_alive = response->keeps_alive,
                               .websocket = response->websocket};
    copy->phrase = http_fields_keep(&copy->fields, response->phrase);
    http_fields_copy(&copy->fields, &response->fields);
}

size_t http_head_size(const struct http_head *head)
{
    size_t size = http_fields_size(&head->fields) + strlen("\r\n");

    if (head->framing == FRAMING_MARKED)
        size += strlen("Transfer-Encoding: chunked\r\n");
    if (head->websocket)
        size += strlen("Connection: Upgrade\r\nUpgrade: websocket\r\n");
    else if (head->keeps_alive)
        size += strlen("Connection: keep-alive\r\n");
    if (head->status)
        return size + strlen("HTTP/1.1 200 \r\n") + head->phrase.length;
    if (head->accepts_trailers)
        size += strlen("TE: trailers\r\nConnection: TE\r\n");
    if (!http_fields_find(&head->fields, SLICE("host")))
        size += strlen("Host: \r\n") + head->authority.length;
    return size + head->method.length + head->target.length + strlen("  HTTP/1.1\r\n");
}

void http_head_free(struct http_head *head)
{
    http_fields_free(&head->fields);
    *head = (struct http_head){0};
}

struct slice http_path(const struct http_head *request)
{
    struct slice target = request->target;

    return slice_split(&target, '?');
}

bool http_method_is(const struct http_head *request, struct slice method)
{
    return slice_equals(request->method, method);
}

bool http_only_reads(const struct http_head *request)
{
    return http_method_is(request, SLICE("GET")) || http_method_is(request, SLICE("HEAD")) ||
           http_method_is(request, SLICE("OPTIONS"));
}

bool http_is_idempotent(const struct http_head *request)
{
    return http_only_reads(request) || http_method_is(request, SLICE("PUT")) ||
           http_method_is(request, SLICE("DELETE"));
}

bool http_is_grpc(const struct http_head *request)
{
    struct slice type = http_fields_get(&request->fields, SLICE("content-type"));
    struct slice without_parameters = slice_split(&type, ';');

    return slice_equals_nocase(slice_split(&without_parameters, '+'), SLICE("application/grpc"));
}

bool http_signs_in_connection(const struct http_head *request)
{
    for (size_t i = 0; i < request->fields.count; i++) {
        struct http_field field = request->fields.items[i];

        if (!slice_equals_nocase(field.name, SLICE("authorization")))
            continue;

        struct slice scheme = slice_split(&field.value, ' ');

        if (slice_equals_nocase(scheme, SLICE("NTLM")) ||
            slice_equals_nocase(scheme, SLICE("Negotiate")))
            return true;
    }
    return false;
}

bool http_response_has_body(unsigned status, bool answers_head)
{
    return !answers_head && status >= 200 && status != 204 && status != 304;
}

struct slice http_phrase(unsigned status)
{
    static const struct {
        unsigned status;
        const char *phrase;
    } phrases[] = {
        {200, "OK"},
        {100, "Continue"},
        {102, "Processing"},
        {103, "Early Hints"},
        {201, "Created"},
        {202, "Accepted"},
        {203, "Non-Authoritative Information"},
        {204, "No Content"},
        {205, "Reset Content"},
        {206, "Partial Content"},
        {207, "Multi-Status"},
        {300, "Multiple Choices"},
        {301, "Moved Permanently"},
        {302, "Found"},
        {303, "See Other"},
        {304, "Not Modified"},
        {307, "Temporary Redirect"},
        {308, "Permanent Redirect"},
        {400, "Bad Request"},
        {401, "Unauthorized"},
        {402, "Payment Required"},
        {403, "Forbidden"},
        {404, "Not Found"},
        {405, "Method Not Allowed"},
        {406, "Not Acceptable"},
        {408, "Request Timeout"},
        {409, "Conflict"},
        {410, "Gone"},
        {411, "Length Required"},
        {412, "Precondition Failed"},
        {413, "Content Too Large"},
        {414, "URI Too Long"},
        {415, "Unsupported Media Type"},
        {416, "Range Not Satisfiable"},
        {417, "Expectation Failed"},
        {421, "Misdirected Request"},
        {422, "Unprocessable Content"},
        {426, "Upgrade Required"},
        {429, "Too Many Requests"},
        {431, "Request Header Fields Too Large"},
        {500, "Internal Server Error"},
        {501, "Not Implemented"},
        {502, "Bad Gateway"},
        {503, "Service Unavailable"},
        {504, "Gateway Timeout"},
    };

    for (size_t i = 0; i < COUNT_OF(phrases); i++)
        if (phrases[i].status == status)
            return slice_of(phrases[i].phrase);
    return SLICE("");
}

bool http_is_token(struct slice text)
{
    for (size_t i = 0; i < text.length; i++) {
        char c = ascii_lower(text.data[i]);

        if (!(c >= 'a' && c <= 'z') && c != '-' && !(c >= '0' && c <= '9') &&
            !(c && strchr("!#$%&'*+.^_`|~", c)))
            return false;
    }
    return text.length > 0;
}

static bool is_control(char c)
{
    return (unsigned char)c < ' ' || c == 0x7f;
}

bool http_is_field_value(struct slice text)
{
    const uint64_t ones = 0x0101010101010101;
    uint64_t word;

    /* Eight bytes at a time, up to the first word that has one below 0x20 or equal to 0x7f. */
    for (; text.length >= sizeof(word); text = slice_skip(text, sizeof(word))) {
        memcpy(&word, text.data, sizeof(word));
        if (((word - 0x20 * ones) | (word + ones)) & ~word & 0x80 * ones)
            break;
    }
    for (size_t i = 0; i < text.length; i++)
        if (is_control(text.data[i]) && text.data[i] != '\t')
            return false;
    return true;
}

bool http_is_target(struct slice text)
{
    for (size_t i = 0; i < text.length; i++)
        if (is_control(text.data[i]) || text.data[i] == ' ' || text.data[i] == '#')
            return false;
    return text.length > 0;
}

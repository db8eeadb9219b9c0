#include "proxy/wire/http1.h"

static void write_field(struct buffer *out, struct slice name, struct slice value)
{
    size_t size = name.length + value.length + strlen(": \r\n");
    char *end = mempcpy(buffer_reserve(out, size), name.data, name.length);

    *end++ = ':';
    *end++ = ' ';
    if (value.length)
        end = mempcpy(end, value.data, value.length);
    *end++ = '\r';
    *end = '\n';
    buffer_commit(out, size);
}

/* HTTP/2 may split the cookie into many fields, and HTTP/1 may not (RFC 9113, section 8.2.3). */
static void write_joined_cookies(struct buffer *out, const struct http_fields *fields)
{
    size_t written = 0;

    for (size_t i = 0; i < fields->count; i++) {
        if (slice_equals(fields->items[i].name, SLICE("cookie"))) {
            buffer_append(out, written++ ? SLICE("; ") : SLICE("cookie: "));
            buffer_append(out, fields->items[i].value);
        }
    }
    buffer_append(out, SLICE("\r\n"));
}

/* `expects_body`: without a length, the receiver would wait for a body or refuse the message. */
static void write_fields(struct buffer *out, const struct http_head *head, bool expects_body)
{
    const struct http_fields *fields = &head->fields;
    const struct http_field *first_cookie =
        head->version == HTTP_2 && !head->status ? http_fields_find(fields, SLICE("cookie")) : NULL;

    for (size_t i = 0; i < fields->count; i++) {
        const struct http_field *field = &fields->items[i];

        if (first_cookie && field == first_cookie)
            write_joined_cookies(out, fields);
        else if (!first_cookie || !slice_equals(field->name, SLICE("cookie")))
            write_field(out, field->name, field->value);
    }

    if (head->framing == FRAMING_MARKED)
        buffer_append(out, SLICE("Transfer-Encoding: chunked\r\n"));
    else if (head->framing == FRAMING_NONE && expects_body &&
             !http_fields_find(fields, SLICE("content-length")))
        buffer_append(out, SLICE("Content-Length: 0\r\n"));

    if (head->websocket)
        buffer_append(out, SLICE("Connection: Upgrade\r\nUpgrade: websocket\r\n"));
    else if (head->closes && head->status)
        buffer_append(out, SLICE("Connection: close\r\n"));
    else if (head->keeps_alive)
        buffer_append(out, SLICE("Connection: keep-alive\r\n"));
    if (head->accepts_trailers)
        buffer_append(out, SLICE("TE: trailers\r\nConnection: TE\r\n"));
    buffer_append(out, SLICE("\r\n"));
}

void http1_write_request(struct buffer *out, const struct http_head *request,
                         const struct http1_parent *parent)
{
    buffer_append(out, request->method);
    buffer_append_byte(out, ' ');
    if (parent) {
        buffer_append(out, SLICE("http://"));
        buffer_append(out, parent->authority);
    }
    if (!parent || !slice_equals(request->target, SLICE("*")))
        buffer_append(out, request->target);
    buffer_append(out, SLICE(" HTTP/1.1\r\n"));
    if (!http_fields_find(&request->fields, SLICE("host")))
        write_field(out, SLICE("Host"), request->authority);
    if (parent && parent->authorization.length)
        write_field(out, SLICE("Proxy-Authorization"), parent->authorization);
    write_fields(out, request,
                 request->version == HTTP_2 && !http_only_reads(request) &&
                     !http_method_is(request, SLICE("DELETE")));
}

void http1_write_response(struct buffer *out, const struct http_head *response, bool answers_head)
{
    buffer_append(out, SLICE("HTTP/1.1 "));
    buffer_append_number(out, response->status);
    buffer_append_byte(out, ' ');
    buffer_append(out,
                  response->version == HTTP_2 ? http_phrase(response->status) : response->phrase);
    buffer_append(out, SLICE("\r\n"));
    write_fields(out, response, http_response_has_body(response->status, answers_head));
}

void http1_write_trailers(struct buffer *out, const struct http_fields *trailers)
{
    for (size_t i = 0; i < trailers->count; i++)
        write_field(out, trailers->items[i].name, trailers->items[i].value);
    buffer_append(out, SLICE("\r\n"));
}

#include "proxy/wire/http1.h"

enum { METHOD_MAX = 32 };

/* Servers get some leeway that clients do not: RFC 9112, sections 2.2 and 5.1. */
enum sender { FROM_CLIENT, FROM_SERVER };

static const char bare_line_feed[] = "a line ends without a carriage return";

enum parse http1_detect(struct slice bytes)
{
    struct slice rest = bytes, line = slice_split(&rest, '\n');
    bool whole = line.length < bytes.length;
    struct slice method = slice_split(&line, ' ');

    if (bytes.length == 0)
        return PARSE_MORE;
    if (method.length > METHOD_MAX || !http_is_token(method))
        return PARSE_ERROR;
    if (!whole)
        return PARSE_MORE;
    return memmem(line.data, line.length, " HTTP/", strlen(" HTTP/")) ? PARSE_DONE : PARSE_ERROR;
}

size_t http1_measure_head(struct slice bytes, size_t *scanned)
{
    /* `*scanned` is always the start of a line. */
    while (*scanned < bytes.length) {
        const char *start = bytes.data + *scanned;
        const char *end = memchr(start, '\n', bytes.length - *scanned);

        if (!end)
            break;
        *scanned = (size_t)(end - bytes.data) + 1;
        if (end == start || (end == start + 1 && *start == '\r')) {
            size_t length = *scanned;

            *scanned = 0;
            return length;
        }
    }
    return 0;
}

static bool take_line(struct slice *rest, enum sender sender, struct slice *line)
{
    *line = slice_split(rest, '\n');
    if (line->length == 0 || line->data[line->length - 1] != '\r')
        return sender == FROM_SERVER;
    line->length--;
    return true;
}

/* `rest` must be kept by `fields`. */
static const char *parse_fields(struct slice rest, enum sender sender, struct http_fields *fields)
{
    for (struct slice line; take_line(&rest, sender, &line);) {
        struct slice value = line, name = slice_split(&value, ':');

        if (line.length == 0)
            return NULL;
        if (line.data[0] == ' ' || line.data[0] == '\t')
            return "a field is folded over several lines";
        if (name.length == line.length)
            return "a field has no colon";
        if (!http_is_field_value(line))
            return "a field holds a control character";
        if (sender == FROM_SERVER)
            name = slice_trim(name);
        if (!http_is_token(name))
            return "a field's name holds a space or another forbidden character";
        if (fields->count == HTTP_FIELDS_MAX)
            return "there are more than 1024 fields";
        http_fields_add(fields, name, slice_trim(value));
    }
    return bare_line_feed;
}

static bool parse_version(struct slice text, enum http_version *version)
{
    *version = slice_equals(text, SLICE("HTTP/1.0")) ? HTTP_1_0 : HTTP_1_1;
    return *version == HTTP_1_0 || slice_equals(text, SLICE("HTTP/1.1"));
}

static const char *parse_url(struct slice url, struct http_head *head)
{
    size_t length = 0;

    head->scheme = slice_split(&url, ':');
    if (!http_is_token(head->scheme) || !slice_starts_with(url, SLICE("//")))
        return "the target is neither a path nor a URL";
    url = slice_skip(url, 2);
    while (length < url.length && url.data[length] != '/' && url.data[length] != '?')
        length++;
    if (length == 0)
        return "the URL has no host";
    head->authority = slice_take(url, length);
    head->target = slice_skip(url, length);

    if (head->target.length == 0 && http_method_is(head, SLICE("OPTIONS"))) {
        head->target = SLICE("*"); /* RFC 9112, section 3.2.4 */
    } else if (!slice_starts_with(head->target, SLICE("/"))) {
        struct buffer rooted = {0};

        buffer_append_byte(&rooted, '/');
        buffer_append(&rooted, head->target);
        head->target = http_fields_keep(&head->fields, buffer_slice(&rooted));
        buffer_free(&rooted);
    }
    return NULL;
}

static const char *parse_request_line(struct slice line, struct http_head *head)
{
    struct slice method = slice_split(&line, ' '), target = slice_split(&line, ' ');

    if (method.length > METHOD_MAX || !http_is_token(method))
        return "the request line does not start with a method";
    head->method = method;
    if (!http_is_target(target))
        return "the target is empty, or holds a control character or a fragment";
    if (!parse_version(line, &head->version))
        return "the request line does not end with HTTP/1.1 or HTTP/1.0";

    if (http_method_is(head, SLICE("CONNECT")))
        head->authority = target;
    else if (target.data[0] == '/' ||
             (slice_equals(target, SLICE("*")) && http_method_is(head, SLICE("OPTIONS"))))
        head->target = target;
    else
        return parse_url(target, head);
    return NULL;
}

const char *http1_parse_request(struct slice bytes, struct http_head *head)
{
    struct slice line, rest = http_fields_keep(&head->fields, bytes);
    const char *problem =
        take_line(&rest, FROM_CLIENT, &line) ? parse_request_line(line, head) : bare_line_feed;

    if (!problem)
        problem = parse_fields(rest, FROM_CLIENT, &head->fields);
    if (!problem)
        problem = http_head_take_hop_fields(head);
    if (!problem && !head->authority.length && head->version == HTTP_1_1)
        problem = "there is no Host";
    return problem;
}

static const char *parse_status_line(struct slice line, struct http_head *head)
{
    struct slice version = slice_split(&line, ' '), digits = slice_split(&line, ' ');
    uint64_t status;

    if (!parse_version(version, &head->version))
        return "the status line does not start with HTTP/1.1 or HTTP/1.0";
    if (digits.length != 3 || !slice_to_number(digits, &status) || status < 100)
        return "the status is not a number of three digits";
    if (!http_is_field_value(line))
        return "the status line holds a control character";
    head->status = (unsigned)status;
    head->phrase = line;
    return NULL;
}

const char *http1_parse_response(struct slice bytes, bool answers_head, struct http_head *head)
{
    struct slice line, rest = http_fields_keep(&head->fields, bytes);

    take_line(&rest, FROM_SERVER, &line);
    head->framing = FRAMING_CLOSE;

    const char *problem = parse_status_line(line, head);

    if (!problem)
        problem = parse_fields(rest, FROM_SERVER, &head->fields);
    if (!problem)
        problem = http_head_take_hop_fields(head);
    if (!http_response_has_body(head->status, answers_head))
        head->framing = FRAMING_NONE;
    head->closes |= head->framing == FRAMING_CLOSE;
    return problem;
}

const char *http1_parse_trailers(struct slice bytes, struct http_fields *trailers)
{
    const char *problem = parse_fields(http_fields_keep(trailers, bytes), FROM_CLIENT, trailers);

    http_trailers_drop_hop_fields(trailers);
    return problem;
}

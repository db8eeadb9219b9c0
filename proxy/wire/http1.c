#include "proxy/wire/http1.h"

enum { METHOD_MAX = 32 };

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

/* False if it ends in a bare LF. */
static bool take_line(struct slice *rest, struct slice *line)
{
    *line = slice_split(rest, '\n');
    if (line->length == 0 || line->data[line->length - 1] != '\r')
        return false;
    line->length--;
    return true;
}

static bool is_blank(char c)
{
    return c == ' ' || c == '\t';
}

static const char *add_field(struct http_fields *fields, struct slice name, struct slice value)
{
    if (fields->count == HTTP_FIELDS_MAX)
        return "there are more than 1024 fields";
    http_fields_add(fields, name, slice_trim(value));
    return NULL;
}

/* For both of these, `rest` must be kept by `fields`. */
static const char *parse_client_fields(struct slice rest, struct http_fields *fields)
{
    for (struct slice line; take_line(&rest, &line);) {
        struct slice value = line, name = slice_split(&value, ':');

        if (line.length == 0)
            return NULL;
        if (is_blank(line.data[0]))
            return "a field is folded over several lines";
        if (name.length == line.length)
            return "a field has no colon";
        if (!http_is_field_value(line))
            return "a field holds a control character";
        if (!http_is_token(name))
            return "a field's name holds a space or another forbidden character";

        const char *problem = add_field(fields, name, value);

        if (problem)
            return problem;
    }
    return bare_line_feed;
}

/* RFC 9110, section 5.5. Returns whether there were any. `kept` is our own copy. */
static bool blank_out_controls(struct slice kept)
{
    if (http_is_field_value(kept))
        return false;
    for (size_t i = 0; i < kept.length; i++)
        if (!http_is_field_value((struct slice){kept.data + i, 1}))
            ((char *)kept.data)[i] = ' ';
    return true;
}

/* RFC 9112, section 5.2. `line` comes next in the same copy, so there is room to move it up. */
static void unfold(struct slice *value, struct slice line)
{
    char *end = (char *)value->data + value->length;

    line = slice_trim(line);
    if (value->length == 0) {
        *value = line;
    } else if (line.length) {
        *end = ' ';
        memmove(end + 1, line.data, line.length);
        value->length += 1 + line.length;
    }
}

/* A line that is no field is left out, as browsers do. */
static const char *parse_server_fields(struct slice rest, struct http_fields *fields, bool *mended)
{
    const char *problem = NULL;
    bool follows_field = false;

    for (struct slice line; !problem;) {
        *mended |= !take_line(&rest, &line);
        if (!line.length)
            break;
        *mended |= blank_out_controls(line);

        struct slice value = line, name = slice_split(&value, ':');
        bool folded = is_blank(line.data[0]);

        if (folded && follows_field)
            unfold(&fields->items[fields->count - 1].value, line);
        else
            follows_field = !folded && name.length < line.length && http_is_token(slice_trim(name));
        if (follows_field && !folded)
            problem = add_field(fields, slice_trim(name), value);
        *mended |= !follows_field || folded || slice_trim(name).length < name.length;
    }
    return problem;
}

/* A later minor version is read as 1.1 (RFC 9110, section 2.5). */
static bool parse_version(struct slice text, enum http_version *version)
{
    struct slice minor = slice_skip(text, strlen("HTTP/1."));

    *version = slice_equals(text, SLICE("HTTP/1.0")) ? HTTP_1_0 : HTTP_1_1;
    return slice_starts_with(text, SLICE("HTTP/1.")) && minor.length == 1 && minor.data[0] >= '0' &&
           minor.data[0] <= '9';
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

/* A whole URL needs one too (RFC 9112, section 3.2). */
static const char *check_host(const struct http_head *head)
{
    const struct http_field *host = http_fields_find(&head->fields, SLICE("host"));

    if (host && !host->value.length && head->authority.length)
        return "the Host is empty";
    return head->version == HTTP_1_1 && !(host && head->authority.length) ? "there is no Host"
                                                                          : NULL;
}

const char *http1_parse_request(struct slice bytes, struct http_head *head)
{
    struct slice line, rest = http_fields_keep(&head->fields, bytes);
    const char *problem = take_line(&rest, &line) ? parse_request_line(line, head) : bare_line_feed;

    if (!problem)
        problem = parse_client_fields(rest, &head->fields);
    if (!problem)
        problem = http_head_take_hop_fields(head);
    /* Real clients omit it from CONNECT. */
    return problem || http_method_is(head, SLICE("CONNECT")) ? problem : check_host(head);
}

static const char *parse_status_line(struct slice line, struct http_head *head)
{
    head->mended |= blank_out_controls(line);

    struct slice version = slice_split(&line, ' ');

    for (; line.length && is_blank(line.data[0]); line = slice_skip(line, 1))
        head->mended = true;

    struct slice digits = slice_split(&line, ' ');
    uint64_t status;

    if (!parse_version(version, &head->version))
        return "the status line does not start with HTTP/1.1 or HTTP/1.0";
    if (digits.length != 3 || !slice_to_number(digits, &status) || status < 100)
        return "the status is not a number of three digits";
    head->status = (unsigned)status;
    head->phrase = line;
    return NULL;
}

const char *http1_parse_response(struct slice bytes, bool answers_head, struct http_head *head)
{
    struct slice line, rest = http_fields_keep(&head->fields, bytes);

    head->mended = !take_line(&rest, &line);
    head->framing = FRAMING_CLOSE;

    const char *problem = parse_status_line(line, head);

    if (!problem)
        problem = parse_server_fields(rest, &head->fields, &head->mended);
    if (!problem)
        problem = http_head_take_hop_fields(head);
    if (!http_response_has_body(head->status, answers_head))
        head->framing = FRAMING_NONE;
    head->closes |= head->framing == FRAMING_CLOSE;
    return problem;
}

const char *http1_parse_trailers(struct slice bytes, enum sender sender,
                                 struct http_fields *trailers, bool *mended)
{
    struct slice kept = http_fields_keep(trailers, bytes);
    const char *problem = sender == FROM_SERVER ? parse_server_fields(kept, trailers, mended)
                                                : parse_client_fields(kept, trailers);

    http_trailers_drop_hop_fields(trailers);
    return problem;
}

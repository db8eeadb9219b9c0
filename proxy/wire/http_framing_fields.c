/* Reads the fields that frame a message or steer one connection (RFC 9110, section 7.6.1, and
 * RFC 9112, section 6). None of them is passed on as it came, but for Host and Content-Length. */
#include "proxy/wire/http.h"

#include "common/alloc.h"

enum { NOMINATED_MAX = 16 };

enum role {
    ROLE_END_TO_END,
    ROLE_HOST,
    ROLE_LENGTH,
    ROLE_CODING,
    ROLE_CONNECTION,
    ROLE_UPGRADE,
    ROLE_TE,
    ROLE_PROXY_AUTHORIZATION,
    ROLE_OTHER_HOP,
};

struct hop_fields {
    bool has_host, has_length, chunked, upgrades, to_websocket;
    struct slice nominated[NOMINATED_MAX]; /* other fields that Connection names */
    size_t nominated_count;
    const char *problem, *length_problem;
};

#define ROW(name, role)                                                                            \
    {                                                                                              \
        {name, sizeof(name) - 1}, role                                                             \
    }
static const struct {
    struct slice name;
    enum role role;
} roles[] = {
    ROW("host", ROLE_HOST),
    ROW("content-length", ROLE_LENGTH),
    ROW("transfer-encoding", ROLE_CODING),
    ROW("connection", ROLE_CONNECTION),
    ROW("proxy-connection", ROLE_CONNECTION),
    ROW("upgrade", ROLE_UPGRADE),
    ROW("te", ROLE_TE),
    ROW("proxy-authorization", ROLE_PROXY_AUTHORIZATION),
    ROW("proxy-authenticate", ROLE_OTHER_HOP),
    ROW("keep-alive", ROLE_OTHER_HOP),
    ROW("http2-settings", ROLE_OTHER_HOP),
};

static enum role role_of(struct slice name)
{
#pragma GCC unroll 16 /* which turns it into a few comparisons of the length */
    for (size_t i = 0; i < COUNT_OF(roles); i++)
        if (slice_equals_nocase(name, roles[i].name))
            return roles[i].role;
    return ROLE_END_TO_END;
}

static bool lists(struct slice list, struct slice member)
{
    while (list.length)
        if (slice_equals_nocase(slice_trim(slice_split(&list, ',')), member))
            return true;
    return false;
}

static void read_options(struct http_head *head, struct hop_fields *hop, struct slice options)
{
    while (options.length) {
        struct slice option = slice_trim(slice_split(&options, ','));

        if (slice_equals_nocase(option, SLICE("close")))
            head->closes = true;
        else if (slice_equals_nocase(option, SLICE("keep-alive")))
            head->keeps_alive = true;
        else if (slice_equals_nocase(option, SLICE("upgrade")))
            hop->upgrades = true;
        else if (hop->nominated_count == NOMINATED_MAX)
            hop->problem = "Connection names too many fields";
        else if (role_of(option) == ROLE_END_TO_END)
            hop->nominated[hop->nominated_count++] = option;
    }
}

/* Returns whether the field stays. Clients take a length that a server repeats, so we do too. */
static bool read_length(struct http_head *head, struct hop_fields *hop, struct http_field *field)
{
    bool first = !hop->has_length;
    struct slice list = field->value;

    do {
        uint64_t length = 0;

        field->value = head->status ? slice_trim(slice_split(&list, ',')) : list;
        if (!slice_to_number(field->value, &length) || length > INT64_MAX)
            hop->length_problem = "Content-Length is not a number";
        else if (hop->has_length && (!head->status || length != head->length))
            hop->length_problem = "there is more than one Content-Length";
        head->length = length;
        head->mended |= head->status && list.length;
        hop->has_length = true;
    } while (head->status && list.length);
    return first;
}

/* A server may say `chunked` twice, or `identity`, and clients pass over that. */
static void read_codings(struct http_head *head, struct hop_fields *hop, struct slice list)
{
    do {
        struct slice coding = head->status ? slice_trim(slice_split(&list, ',')) : list;

        if (!hop->chunked && slice_equals_nocase(coding, SLICE("chunked")))
            hop->chunked = true;
        else if (head->status && (!coding.length || lists(SLICE("chunked,identity"), coding)))
            head->mended = true;
        else
            hop->problem = "the only Transfer-Encoding accepted is one 'chunked'";
    } while (head->status && list.length);
}

/* Returns whether the field stays. */
static bool read_field(struct http_head *head, struct hop_fields *hop, struct http_field *field)
{
    switch (role_of(field->name)) {
    case ROLE_END_TO_END:
        return true;
    case ROLE_HOST:
        if (hop->has_host && !head->status)
            hop->problem = "there is more than one Host";
        if (!head->authority.length)
            head->authority = field->value;
        hop->has_host = true;
        return true;
    case ROLE_LENGTH:
        return read_length(head, hop, field);
    case ROLE_CODING:
        read_codings(head, hop, field->value);
        break;
    case ROLE_CONNECTION:
        read_options(head, hop, field->value);
        break;
    case ROLE_UPGRADE:
        hop->to_websocket |= lists(field->value, SLICE("websocket"));
        head->dropped_upgrade = field->value;
        break;
    case ROLE_TE:
        head->accepts_trailers |= !head->status && lists(field->value, SLICE("trailers"));
        break;
    case ROLE_PROXY_AUTHORIZATION:
        head->proxy_authorization = field->value;
        break;
    case ROLE_OTHER_HOP:
        break;
    }
    return false;
}

const char *http_head_take_hop_fields(struct http_head *head)
{
    struct http_fields *fields = &head->fields;
    struct hop_fields hop = {0};
    size_t kept = 0;

    for (size_t i = 0; i < fields->count; i++)
        if (read_field(head, &hop, &fields->items[i]))
            fields->items[kept++] = fields->items[i];
    fields->count = kept;
    for (size_t i = 0; i < hop.nominated_count; i++)
        http_fields_remove(fields, hop.nominated[i]);

    if (hop.chunked && (hop.has_length || head->version != HTTP_1_1)) {
        if (!head->status)
            return hop.has_length ? "there is both a Content-Length and a Transfer-Encoding"
                                  : "only HTTP/1.1 has Transfer-Encoding";
        /* The chunks decide (RFC 9112, section 6.3). */
        http_fields_remove(fields, SLICE("content-length"));
        head->length = 0;
        head->mended = true;
    } else if (hop.length_problem) {
        return hop.length_problem;
    }
    if (hop.chunked)
        head->framing = FRAMING_MARKED;
    else if (hop.has_length)
        head->framing = head->length ? FRAMING_LENGTH : FRAMING_NONE;

    head->closes |= head->version == HTTP_1_0 && !head->keeps_alive;
    head->keeps_alive &= !head->closes;
    /* Any other upgrade is dropped: what followed it could not be judged. */
    head->websocket = hop.to_websocket && head->version == HTTP_1_1 &&
                      (head->status ? head->status == 101
                                    : hop.upgrades && head->framing == FRAMING_NONE &&
                                          http_method_is(head, SLICE("GET")));
    if (head->websocket)
        head->dropped_upgrade = SLICE("");
    return hop.problem;
}

void http_trailers_drop_hop_fields(struct http_fields *trailers)
{
    size_t kept = 0;

    for (size_t i = 0; i < trailers->count; i++)
        if (role_of(trailers->items[i].name) == ROLE_END_TO_END)
            trailers->items[kept++] = trailers->items[i];
    trailers->count = kept;
}

/* The head of an HTTP message, in a form that belongs to no version of the protocol. It owns its
 * text. A zeroed head is empty. */
#pragma once

#include "common/slice.h"

/* The most fields in one head or one set of trailers. */
enum { HTTP_FIELDS_MAX = 1024 };

struct http_field {
    struct slice name, value;
    bool sensitive; /* no HTTP/2 hop may index it (RFC 7541, section 7.1.3) */
};

/* In the order and the letter case in which they came. */
struct http_fields {
    struct http_field *items;
    size_t count, capacity;
    struct http_text *text;
};

enum http_version { HTTP_1_0, HTTP_1_1, HTTP_2 };

/* How the end of the body is known. */
enum framing {
    FRAMING_NONE,   /* there is no body */
    FRAMING_LENGTH, /* after `length` bytes, which only an HTTP/2 response has as 0 */
    FRAMING_MARKED, /* by a last chunk, or the end of an HTTP/2 stream */
    FRAMING_CLOSE,  /* by the end of the connection */
};

struct http_head {
    enum http_version version;

    struct slice method;
    struct slice scheme;    /* empty unless the request named one */
    struct slice authority; /* of the URL, else the Host field, which also stays in `fields` */
    struct slice target;    /* the path and the query, as sent; empty for CONNECT */
    bool sensitive_url;     /* as for a field */

    unsigned status;
    struct slice phrase;

    enum framing framing;
    uint64_t length;

    /* What the hop-by-hop fields said; http_head_take_hop_fields() takes them out of `fields`. */
    bool closes, keeps_alive, accepts_trailers, websocket;
    struct slice proxy_authorization, dropped_upgrade;
    bool mended; /* a response that another parser might end elsewhere */

    struct http_fields fields;
};

/* A copy of `bytes` that lives as long as `fields`. */
struct slice http_fields_keep(struct http_fields *fields, struct slice bytes);
/* Adds a field whose text is static or already kept. */
void http_fields_add(struct http_fields *fields, struct slice name, struct slice value);
/* Names are compared without regard to case. Returns the first, or NULL. */
const struct http_field *http_fields_find(const struct http_fields *fields, struct slice name);
/* The first value, or the empty slice. */
struct slice http_fields_get(const struct http_fields *fields, struct slice name);
void http_fields_remove(struct http_fields *fields, struct slice name);
/* Makes a copy of `value` the only one of that name, which is static or already kept. */
void http_fields_set(struct http_fields *fields, struct slice name, struct slice value);
/* The same for a value that is sensitive. */
void http_fields_set_sensitive(struct http_fields *fields, struct slice name, struct slice value);
/* Adds copies of all of `from`. */
void http_fields_copy(struct http_fields *fields, const struct http_fields *from);
/* The bytes that they take in HTTP/1.1, which is how budgets count them. */
size_t http_fields_size(const struct http_fields *fields);
void http_fields_free(struct http_fields *fields);

/* Removes the fields that may not be trailers (RFC 9110, section 6.5.1). */
void http_trailers_drop_hop_fields(struct http_fields *trailers);

/* Reads the framing, the authority and the connection's options from the fields, and removes those
 * that concern one hop only. `framing` stays as the caller set it if no field gives one. Returns
 * what is wrong with them, or NULL. */
const char *http_head_take_hop_fields(struct http_head *head);
/* Sets the authority, and the Host field if there is one, to a copy of `authority`. */
void http_head_set_authority(struct http_head *head, struct slice authority);
/* Sets the framing and Content-Length. */
void http_head_set_length(struct http_head *head, uint64_t length);
/* `copy` is empty. */
void http_head_copy_response(struct http_head *copy, const struct http_head *response);
size_t http_head_size(const struct http_head *head);
void http_head_free(struct http_head *head);

/* The target without its query. */
struct slice http_path(const struct http_head *request);
bool http_method_is(const struct http_head *request, struct slice method);
/* GET, HEAD or OPTIONS. */
bool http_only_reads(const struct http_head *request);
bool http_is_idempotent(const struct http_head *request);
bool http_is_grpc(const struct http_head *request);
/* True for NTLM and Negotiate, which sign in a connection and not a request. */
bool http_signs_in_connection(const struct http_head *request);
/* False for the statuses, and the answers to HEAD, that have no body whatever their fields say. */
bool http_response_has_body(unsigned status, bool answers_head);
/* The usual phrase of a status, or "". */
struct slice http_phrase(unsigned status);

bool http_is_token(struct slice text);
bool http_is_field_value(struct slice text);
/* No space, control byte or fragment. */
bool http_is_target(struct slice text);

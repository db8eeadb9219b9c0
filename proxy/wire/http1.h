/* HTTP/1 heads (RFC 9112). The parser is strict with clients, and every head is written afresh, so
 * that the other side receives what was judged. Problems are static text. */
#pragma once

#include "common/buffer.h"
#include "proxy/wire/http.h"
#include "proxy/wire/parse_result.h"

/* Servers get the leeway that curl and browsers give them. */
enum sender { FROM_CLIENT, FROM_SERVER };

/* PARSE_DONE if the first line of a connection is shaped like a request line, of any version. */
enum parse http1_detect(struct slice bytes);

/* The length of the head that `bytes` starts with, or 0 if it is not all there. `*scanned` starts
 * at 0, and saves a later call from looking at the same bytes again. */
size_t http1_measure_head(struct slice bytes, size_t *scanned);

/* Each takes a measured head and returns what is wrong with it, or NULL. The caller frees `head`
 * either way. */
const char *http1_parse_request(struct slice bytes, struct http_head *head);
const char *http1_parse_response(struct slice bytes, bool answers_head, struct http_head *head);
/* Sets `*mended` if a head would be. */
const char *http1_parse_trailers(struct slice bytes, enum sender sender,
                                 struct http_fields *trailers, bool *mended);

/* `parent` is set for a request that goes to another proxy, which needs the whole URL. */
struct http1_parent {
    struct slice authority, authorization;
};

void http1_write_request(struct buffer *out, const struct http_head *request,
                         const struct http1_parent *parent);
/* The framing and the connection's options are those of `response`. */
void http1_write_response(struct buffer *out, const struct http_head *response, bool answers_head);
/* The fields and the empty line that ends them. */
void http1_write_trailers(struct buffer *out, const struct http_fields *trailers);

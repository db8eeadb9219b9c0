/* Requests for one range of bytes, and the answers to them (RFC 9110, section 14). */
#pragma once

#include "proxy/wire/http.h"

#define RANGE_OPEN UINT64_MAX

/* What Range asks for: the last `suffix` bytes, or if that is 0, `first` to `last`. */
struct http_range {
    uint64_t first, last; /* `last` may be RANGE_OPEN */
    uint64_t suffix;
};

/* What Content-Range says. */
struct http_span {
    uint64_t first, length, total;
};

/* Both are false for any other form, several ranges included. No number is above 2^62. */
bool http_range_parse(struct slice value, struct http_range *range);
bool http_span_parse(struct slice value, struct http_span *span);

/* False if a body of `total` bytes has none of the range. */
bool http_range_resolve(const struct http_range *range, uint64_t total, struct http_span *span);

/* Adds Range. */
void http_range_request(struct http_head *request, const struct http_range *range);
/* Sets Content-Range and the length. An empty span says that the range was not there. */
void http_span_answer(struct http_head *response, const struct http_span *span);

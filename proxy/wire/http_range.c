#include "proxy/wire/http_range.h"

#include <inttypes.h>
#include <stdio.h>

enum { VALUE_SIZE = 80 };

static bool read_number(struct slice text, uint64_t *number)
{
    return slice_to_number(text, number) && *number <= UINT64_C(1) << 62;
}

bool http_range_parse(struct slice value, struct http_range *range)
{
    *range = (struct http_range){.last = RANGE_OPEN};
    if (!slice_equals_nocase(slice_split(&value, '='), SLICE("bytes")) || value.length == 0 ||
        !memchr(value.data, '-', value.length))
        return false;

    struct slice first = slice_split(&value, '-');

    if (first.length == 0)
        return read_number(value, &range->suffix) && range->suffix > 0;
    return read_number(first, &range->first) &&
           (value.length == 0 || (read_number(value, &range->last) && range->last >= range->first));
}

bool http_span_parse(struct slice value, struct http_span *span)
{
    uint64_t last;

    if (!slice_equals_nocase(slice_split(&value, ' '), SLICE("bytes")) ||
        !read_number(slice_split(&value, '-'), &span->first) ||
        !read_number(slice_split(&value, '/'), &last) || !read_number(value, &span->total))
        return false;
    span->length = last + 1 - span->first;
    return span->first <= last && last < span->total;
}

bool http_range_resolve(const struct http_range *range, uint64_t total, struct http_span *span)
{
    uint64_t end = range->last < total ? range->last + 1 : total;
    uint64_t first = range->suffix && range->suffix < total ? total - range->suffix : range->first;

    *span = (struct http_span){first, first < end ? end - first : 0, total};
    return span->length > 0;
}

void http_range_request(struct http_head *request, const struct http_range *range)
{
    char value[VALUE_SIZE];

    if (range->suffix)
        snprintf(value, sizeof(value), "bytes=-%" PRIu64, range->suffix);
    else if (range->last == RANGE_OPEN)
        snprintf(value, sizeof(value), "bytes=%" PRIu64 "-", range->first);
    else
        snprintf(value, sizeof(value), "bytes=%" PRIu64 "-%" PRIu64, range->first, range->last);
    http_fields_set(&request->fields, SLICE("Range"), slice_of(value));
}

void http_span_answer(struct http_head *response, const struct http_span *span)
{
    char value[VALUE_SIZE];

    if (span->length)
        snprintf(value, sizeof(value), "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, span->first,
                 span->first + span->length - 1, span->total);
    else
        snprintf(value, sizeof(value), "bytes */%" PRIu64, span->total);
    http_fields_set(&response->fields, SLICE("Content-Range"), slice_of(value));
    http_fields_remove(&response->fields, SLICE("content-md5"));
    http_fields_remove(&response->fields, SLICE("content-digest"));
    http_head_set_length(response, span->length);
}

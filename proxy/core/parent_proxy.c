#include "proxy/core/parent_proxy.h"

#include <stdio.h>

#include "proxy/io/resolver.h"
#include "proxy/wire/http1.h"
#include "rules/host_pattern.h"

enum { ANSWER_MAX = 65536 };

const struct parent_proxy *parent_for(const struct settings *settings,
                                      const struct destination *destination)
{
    const struct parent_proxy *parent = &settings->parent;

    /* The parent's localhost is not ours. */
    if (parent->host.length == 0 || resolver_is_localhost(&destination->host))
        return NULL;
    for (size_t i = 0; i < parent->exception_count; i++)
        if (pattern_match(parent->exceptions[i], &destination->host, destination->port) ==
            MATCH_YES)
            return NULL;
    return parent;
}

void parent_write_connect(struct stream *stream, const struct parent_proxy *parent,
                          const struct host *host, uint16_t port)
{
    char authority[AUTHORITY_TEXT_SIZE];
    struct buffer request = {0};

    authority_format(host, port, authority);
    buffer_printf(&request, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", authority, authority);
    if (parent->authorization)
        buffer_printf(&request, "Proxy-Authorization: %s\r\n", parent->authorization);
    buffer_append(&request, SLICE("\r\n"));
    stream_write(stream, buffer_slice(&request));
    buffer_free(&request);
}

static const char *advice_for(unsigned status)
{
    if (status == 407)
        return "; check the credentials in --upstream-proxy";
    return status == 403 ? "; its own policy forbids it" : "";
}

struct parent_answer parent_read_answer(struct slice bytes, size_t *scanned)
{
    struct parent_answer answer = {.state = PARSE_MORE,
                                   .length = http1_measure_head(bytes, scanned)};
    struct http_head head = {0};
    const char *problem = NULL;

    if (answer.length)
        problem = http1_parse_response(slice_take(bytes, answer.length), true, &head);
    else if (bytes.length > ANSWER_MAX)
        problem = "its answer is too large";
    answer.status = head.status;

    /* No field of a consent counts, however it frames a body: RFC 9110, section 9.3.6. */
    if (problem && head.status / 100 != 2)
        snprintf(answer.problem, sizeof(answer.problem), "%s", problem);
    else if (head.status >= 300)
        snprintf(answer.problem, sizeof(answer.problem), "it answered %u %.*s%s", head.status,
                 SLICE_ARGS(slice_take(head.phrase, 100)), advice_for(head.status));
    if (answer.problem[0])
        answer.state = PARSE_ERROR;
    else if (head.status >= 200)
        answer.state = PARSE_DONE;
    http_head_free(&head);
    return answer;
}

/* DNS queries, bare and framed: each gets a small reply that echoes its question, and that is never
 * taken for a query, so that two servers cannot be set talking to each other. */
#include "tests/fuzz/fuzz.h"

#include "proxy/wire/dns.h"

enum { HEADER_SIZE = 12, ANSWER_SIZE = 16 };

static void check_query(struct slice message)
{
    struct dns_query query, echo;
    struct buffer out = {0};

    if (!dns_parse_query(message, &query))
        return;
    REQUIRE(!query.name.length || (is_canonical(&query.name) && !host_is_address(&query.name)));
    REQUIRE((query.code != DNS_NO_ERROR) == (query.error != NULL));

    dns_write_reply(&out, &query,
                    &(struct dns_reply){.code = query.code, .address = {AF_INET, {198, 18, 0, 2}}});
    REQUIRE(buffer_length(&out) <= 298);
    REQUIRE(query.error || buffer_length(&out) <= message.length + ANSWER_SIZE);
    REQUIRE(slice_starts_with(buffer_slice(&out), slice_take(message, 2)));
    REQUIRE(!dns_parse_query(buffer_slice(&out), &echo));

    out.data[2] &= 0x7f; /* the same bytes as a query */
    REQUIRE(dns_parse_query(buffer_slice(&out), &echo));
    REQUIRE(slice_equals(echo.question, query.question) && host_equals(&echo.name, &query.name));
    buffer_free(&out);
}

static void fuzz(struct slice input)
{
    struct slice message, early;
    size_t used, used_early;
    enum parse result = dns_parse_frame(input, &message, &used);
    enum parse partial =
        dns_parse_frame(slice_take(input, pick(input, input.length + 1)), &early, &used_early);

    REQUIRE(partial == PARSE_MORE || partial == result);
    REQUIRE(partial != PARSE_DONE || (used_early == used && slice_equals(early, message)));
    if (result == PARSE_DONE) {
        REQUIRE(message.length >= HEADER_SIZE && used == message.length + 2);
        check_query(message);
    }
    check_query(input);
}

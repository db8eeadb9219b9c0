/* The three SOCKS5 messages: a prefix never gets another result than the whole. */
#include "tests/fuzz/fuzz.h"

#include "proxy/wire/socks5.h"

/* Each reader describes what it found in `out`. */
typedef enum parse reader(struct slice bytes, size_t *used, struct buffer *out);

static enum parse read_greeting(struct slice bytes, size_t *used, struct buffer *out)
{
    struct socks5_greeting greeting;
    enum parse result = socks5_parse_greeting(bytes, &greeting, used);

    REQUIRE((result == PARSE_ERROR) == (greeting.error != NULL));
    buffer_printf(out, "%d %d", greeting.offers_open, greeting.offers_password);
    return result;
}

static enum parse read_login(struct slice bytes, size_t *used, struct buffer *out)
{
    struct socks5_login login;
    enum parse result = socks5_parse_login(bytes, &login, used);

    REQUIRE((result == PARSE_ERROR) == (login.error != NULL));
    buffer_append_number(out, login.user.length);
    buffer_append(out, login.user);
    buffer_append(out, login.password);
    return result;
}

static enum parse read_request(struct slice bytes, size_t *used, struct buffer *out)
{
    struct socks5_request request;
    enum parse result = socks5_parse_request(bytes, &request, used);

    REQUIRE((result == PARSE_ERROR) == (request.error && request.status != SOCKS5_SUCCEEDED));
    REQUIRE(result != PARSE_DONE || (is_canonical(&request.host) && request.port));
    buffer_printf(out, "%s %u %d", request.host.text, request.port, request.status);
    return result;
}

static void check(reader *read, struct slice input)
{
    struct buffer whole = {0}, part = {0};
    size_t used = 0, used_early = 0, split = pick(input, input.length + 1);
    enum parse result = read(input, &used, &whole);
    enum parse early = read(slice_take(input, split), &used_early, &part);

    REQUIRE(used <= input.length);
    if (early == PARSE_MORE)
        REQUIRE(result != PARSE_DONE || split < used);
    else
        REQUIRE(early == result && used_early == used && buffers_equal(&part, &whole));
    buffer_free(&whole);
    buffer_free(&part);
}

static void fuzz(struct slice input)
{
    check(read_greeting, input);
    check(read_login, input);
    check(read_request, input);
}

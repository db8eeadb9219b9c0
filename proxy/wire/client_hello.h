/* Reads what the proxy needs from a TLS ClientHello, before any TLS library sees it. */
#pragma once

#include "common/net/host.h"
#include "proxy/wire/parse_result.h"

/* The most bytes, in any number of records, that a hello may take. */
enum { HELLO_MAX = 32768 };

struct hello {
    struct host name; /* of length 0 without SNI */
    bool offers_h2, offers_http1;
    uint32_t suites_digest; /* of the cipher suites, which tells one kind of client from another */
    const char *error;      /* static text, after PARSE_ERROR */
};

/* PARSE_DONE if the first bytes of a connection are those of a TLS handshake record, PARSE_ERROR
 * if they are not. It needs at most three. */
enum parse hello_detect(struct slice bytes);

/* `bytes` is all that the client has sent so far. */
enum parse hello_parse(struct slice bytes, struct hello *hello);

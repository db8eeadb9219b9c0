/* The server's side of SOCKS5 (RFC 1928) and its passwords (RFC 1929). Each parser takes all the
 * bytes not yet consumed and, when done, sets `*used`. Errors are static text. */
#pragma once

#include "common/buffer.h"
#include "common/net/host.h"
#include "proxy/wire/parse_result.h"

enum { SOCKS5_VERSION = 5 };

enum socks5_method { SOCKS5_OPEN = 0, SOCKS5_PASSWORD = 2, SOCKS5_NO_METHOD = 0xff };

enum socks5_status {
    SOCKS5_SUCCEEDED = 0,
    SOCKS5_FAILED = 1,
    SOCKS5_NOT_ALLOWED = 2,
    SOCKS5_NETWORK_UNREACHABLE = 3,
    SOCKS5_HOST_UNREACHABLE = 4,
    SOCKS5_REFUSED = 5,
    SOCKS5_BAD_COMMAND = 7,
    SOCKS5_BAD_ADDRESS_TYPE = 8,
};

struct socks5_greeting {
    bool offers_open, offers_password;
    const char *error;
};

struct socks5_login {
    struct slice user, password; /* borrowed from the input */
    const char *error;
};

/* A CONNECT; the other commands are errors. */
struct socks5_request {
    struct host host;
    uint16_t port;
    const char *error;
    enum socks5_status status; /* the reply that goes with the error */
};

enum parse socks5_parse_greeting(struct slice bytes, struct socks5_greeting *greeting,
                                 size_t *used);
enum parse socks5_parse_login(struct slice bytes, struct socks5_login *login, size_t *used);
enum parse socks5_parse_request(struct slice bytes, struct socks5_request *request, size_t *used);

void socks5_write_method(struct buffer *out, enum socks5_method method);
void socks5_write_login_result(struct buffer *out, bool accepted);
void socks5_write_reply(struct buffer *out, enum socks5_status status);

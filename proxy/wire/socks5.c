#include "proxy/wire/socks5.h"

#include "proxy/wire/cursor.h"

enum { LOGIN_VERSION = 1, COMMAND_CONNECT = 1 };
enum address_type { ADDRESS_IPV4 = 1, ADDRESS_NAME = 3, ADDRESS_IPV6 = 4 };

static enum parse finish(struct slice bytes, const struct cursor *cursor, size_t *used)
{
    if (cursor->overrun)
        return PARSE_MORE;
    *used = bytes.length - cursor->rest.length;
    return PARSE_DONE;
}

enum parse socks5_parse_greeting(struct slice bytes, struct socks5_greeting *greeting, size_t *used)
{
    struct cursor cursor = cursor_of(bytes);

    *greeting = (struct socks5_greeting){0};
    if (cursor_differs(&cursor, SOCKS5_VERSION)) {
        greeting->error = "only version 5 of SOCKS is supported";
        return PARSE_ERROR;
    }

    struct cursor methods = cursor_of(cursor_vector(&cursor, 1));
    if (!cursor.overrun && !methods.rest.length) {
        greeting->error = "the SOCKS5 greeting offers no method";
        return PARSE_ERROR;
    }
    while (methods.rest.length) {
        uint8_t method = cursor_u8(&methods);

        greeting->offers_open |= method == SOCKS5_OPEN;
        greeting->offers_password |= method == SOCKS5_PASSWORD;
    }
    return finish(bytes, &cursor, used);
}

enum parse socks5_parse_login(struct slice bytes, struct socks5_login *login, size_t *used)
{
    struct cursor cursor = cursor_of(bytes);

    *login = (struct socks5_login){0};
    if (cursor_differs(&cursor, LOGIN_VERSION)) {
        login->error = "the SOCKS5 password message has an unknown version";
        return PARSE_ERROR;
    }
    login->user = cursor_vector(&cursor, 1);
    login->password = cursor_vector(&cursor, 1);
    return finish(bytes, &cursor, used);
}

static enum parse refuse(struct socks5_request *request, enum socks5_status status,
                         const char *error)
{
    *request = (struct socks5_request){.error = error, .status = status};
    return PARSE_ERROR;
}

enum parse socks5_parse_request(struct slice bytes, struct socks5_request *request, size_t *used)
{
    struct cursor cursor = cursor_of(bytes);
    struct address address = {0};
    struct slice name = {0};

    *request = (struct socks5_request){0};
    if (cursor_differs(&cursor, SOCKS5_VERSION))
        return refuse(request, SOCKS5_FAILED, "the SOCKS5 request has an unknown version");
    uint8_t command = cursor_u8(&cursor);
    cursor_u8(&cursor); /* reserved */

    uint8_t type = cursor_u8(&cursor);
    if (type == ADDRESS_NAME) {
        name = cursor_vector(&cursor, 1);
    } else if (type == ADDRESS_IPV4 || type == ADDRESS_IPV6) {
        address.family = type == ADDRESS_IPV4 ? AF_INET : AF_INET6;
        cursor_copy(&cursor, address.bytes, address_bits(&address) / 8);
    } else if (!cursor.overrun) {
        return refuse(request, SOCKS5_BAD_ADDRESS_TYPE, "the SOCKS5 address type is unknown");
    }
    request->port = cursor_u16(&cursor);

    /* Refusing only a whole request leaves nothing unread, which would reset the reply away. */
    if (cursor.overrun)
        return PARSE_MORE;
    if (command != COMMAND_CONNECT)
        return refuse(request, SOCKS5_BAD_COMMAND, "the only SOCKS5 command supported is CONNECT");
    if (request->port == 0)
        return refuse(request, SOCKS5_FAILED, "the SOCKS5 request is for port 0");
    if (address.family)
        host_from_address(&address, &request->host);
    else if (!host_parse(name, &request->host, NULL))
        return refuse(request, SOCKS5_FAILED, "the name in the SOCKS5 request is not a valid host");
    return finish(bytes, &cursor, used);
}

void socks5_write_method(struct buffer *out, enum socks5_method method)
{
    buffer_append_byte(out, SOCKS5_VERSION);
    buffer_append_byte(out, (char)method);
}

void socks5_write_login_result(struct buffer *out, bool accepted)
{
    buffer_append_byte(out, LOGIN_VERSION);
    buffer_append_byte(out, accepted ? 0 : 1);
}

void socks5_write_reply(struct buffer *out, enum socks5_status status)
{
    /* The bound address is 0.0.0.0:0, since a sandbox has no business knowing ours. */
    const char reply[10] = {SOCKS5_VERSION, (char)status, 0, ADDRESS_IPV4};

    buffer_append(out, (struct slice){reply, sizeof(reply)});
}

#include "proxy/wire/client_hello.h"

#include "common/buffer.h"
#include "proxy/wire/cursor.h"

/* RFC 8446 sections 4 and 5.1, RFC 6066 section 3, RFC 7301 section 3.1. */
enum {
    RECORD_HANDSHAKE = 22,
    VERSION_MAJOR = 3,
    VERSION_MINOR_MAX = 4,
    RECORD_HEADER_SIZE = 5,
    RECORD_BODY_MAX = 16384,
    HANDSHAKE_CLIENT_HELLO = 1,
    HANDSHAKE_HEADER_SIZE = 4,
    VERSION_AND_RANDOM_SIZE = 34,
    EXTENSION_SERVER_NAME = 0,
    EXTENSION_ALPN = 16,
    NAME_TYPE_HOST = 0,
};

static const char TOO_LARGE[] = "the ClientHello is larger than 32 KiB";

static enum parse fail(struct hello *hello, const char *error)
{
    *hello = (struct hello){.error = error};
    return PARSE_ERROR;
}

static bool is_ascii(struct slice text)
{
    for (size_t i = 0; i < text.length; i++)
        if ((uint8_t)text.data[i] > 0x7f)
            return false;
    return true;
}

/* An origin behind a tunnel reads these bytes too, so whatever it could read in another way than
 * we do is an error: a second name, or one that only IDNA turns into the name that is judged. */
static const char *read_server_name(struct slice extension, struct hello *hello)
{
    struct cursor outer = cursor_of(extension);
    struct cursor list = cursor_of(cursor_vector(&outer, 2));
    uint8_t type = cursor_u8(&list);
    struct slice name = cursor_vector(&list, 2);

    if (!cursor_is_spent(&outer) || list.overrun || type != NAME_TYPE_HOST)
        return "the ClientHello's server name extension is malformed";
    if (hello->name.length || !cursor_is_spent(&list))
        return "the ClientHello has more than one server name";
    if (!is_ascii(name) || !host_parse(name, &hello->name, NULL))
        return "the ClientHello's server name is not a valid host";
    return NULL;
}

static const char *read_protocols(struct slice extension, struct hello *hello)
{
    struct cursor outer = cursor_of(extension);
    struct cursor list = cursor_of(cursor_vector(&outer, 2));

    do {
        struct slice protocol = cursor_vector(&list, 1);

        if (!protocol.length || !cursor_is_spent(&outer))
            return "the ClientHello's ALPN extension is malformed";
        hello->offers_h2 |= slice_equals(protocol, SLICE("h2"));
        hello->offers_http1 |=
            slice_equals(protocol, SLICE("http/1.1")) || slice_equals(protocol, SLICE("http/1.0"));
    } while (list.rest.length);
    return NULL;
}

static const char *read_extensions(struct slice bytes, struct hello *hello)
{
    struct cursor extensions = cursor_of(bytes);
    const char *error = NULL;

    while (!error && extensions.rest.length) {
        uint16_t type = cursor_u16(&extensions);
        struct slice extension = cursor_vector(&extensions, 2);

        if (extensions.overrun)
            error = "an extension runs past the end of the ClientHello";
        else if (type == EXTENSION_SERVER_NAME)
            error = read_server_name(extension, hello);
        else if (type == EXTENSION_ALPN)
            error = read_protocols(extension, hello);
    }
    return error;
}

/* Without the values of RFC 8701, which a client picks afresh each time. */
static uint32_t digest_suites(struct slice list)
{
    uint32_t digest = 0;

    for (struct cursor suites = cursor_of(list); suites.rest.length;) {
        uint16_t suite = cursor_u16(&suites);

        if ((suite & 0x0f0f) != 0x0a0a)
            digest = (uint32_t)((uint64_t)digest * 31 + suite);
    }
    return digest;
}

static const char *read_message(struct slice message, struct hello *hello)
{
    struct cursor body = cursor_of(message);
    struct slice extensions = {0};

    cursor_bytes(&body, HANDSHAKE_HEADER_SIZE + VERSION_AND_RANDOM_SIZE);
    cursor_vector(&body, 1); /* session id */
    hello->suites_digest = digest_suites(cursor_vector(&body, 2));
    cursor_vector(&body, 1); /* compression methods */
    if (body.rest.length)    /* optional before TLS 1.3 */
        extensions = cursor_vector(&body, 2);
    if (!cursor_is_spent(&body))
        return "the lengths in the ClientHello do not add up";
    return read_extensions(extensions, hello);
}

/* Appends the body of the next record to `message`. `offset` is where that record starts. */
static enum parse join_record(struct cursor *records, size_t offset, struct buffer *message,
                              struct hello *hello)
{
    if (hello_detect(records->rest) == PARSE_ERROR)
        return fail(hello, "a record of the ClientHello is not a TLS handshake record");

    cursor_bytes(records, RECORD_HEADER_SIZE - 2);
    size_t length = cursor_u16(records);
    if (records->overrun)
        return PARSE_MORE;
    if (length == 0 || length > RECORD_BODY_MAX)
        return fail(hello, "a TLS record is empty or larger than 16 KiB");
    if (offset + RECORD_HEADER_SIZE + length > HELLO_MAX)
        return fail(hello, TOO_LARGE);

    buffer_append(message, cursor_bytes(records, length));
    return records->overrun ? PARSE_MORE : PARSE_DONE;
}

/* Whether the records joined so far, which took `used` bytes, hold exactly one ClientHello. */
static enum parse check_message(struct slice message, size_t used, struct hello *hello)
{
    struct cursor cursor = cursor_of(message);

    if (cursor_u8(&cursor) != HANDSHAKE_CLIENT_HELLO)
        return fail(hello, "the first TLS message is not a ClientHello");

    size_t length = cursor_number(&cursor, 3);
    cursor_bytes(&cursor, length);
    if (cursor_is_spent(&cursor))
        return PARSE_DONE;
    if (!cursor.overrun)
        return fail(hello, "another message shares a record with the ClientHello");
    if (length > HELLO_MAX || used + RECORD_HEADER_SIZE >= HELLO_MAX)
        return fail(hello, TOO_LARGE);
    return PARSE_MORE;
}

static enum parse join_message(struct slice bytes, struct buffer *message, struct hello *hello)
{
    struct cursor records = cursor_of(bytes);
    enum parse result = PARSE_MORE;

    for (size_t used = 0; result == PARSE_MORE;) {
        result = join_record(&records, used, message, hello);
        if (result != PARSE_DONE)
            break;
        used = bytes.length - records.rest.length;
        result = check_message(buffer_slice(message), used, hello);
    }
    return result;
}

enum parse hello_detect(struct slice bytes)
{
    struct cursor cursor = cursor_of(bytes);

    if (cursor_differs(&cursor, RECORD_HANDSHAKE) || cursor_differs(&cursor, VERSION_MAJOR) ||
        cursor_u8(&cursor) > VERSION_MINOR_MAX)
        return PARSE_ERROR;
    return cursor.overrun ? PARSE_MORE : PARSE_DONE;
}

enum parse hello_parse(struct slice bytes, struct hello *hello)
{
    struct buffer message = {0};

    *hello = (struct hello){0};
    enum parse result = join_message(bytes, &message, hello);
    if (result == PARSE_DONE) {
        const char *error = read_message(buffer_slice(&message), hello);
        if (error)
            result = fail(hello, error);
    }
    buffer_free(&message);
    return result;
}

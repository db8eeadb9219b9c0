#include "common/net/host.h"

#include <idn2.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/text.h"

enum { LABEL_MAX = 63, UNICODE_NAME_MAX = 4 * HOST_MAX };

static bool is_name_character(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '-' || c == '_';
}

/* A name that ends in such a label is one that inet_aton() or a browser would take for a number. */
static bool is_numeric(struct slice label)
{
    int base = 10;

    if (slice_starts_with(label, SLICE("0x"))) {
        label = slice_skip(label, 2);
        base = 16;
    }
    for (size_t i = 0; i < label.length; i++) {
        int digit = text_hex_digit(label.data[i]);

        if (digit < 0 || digit >= base)
            return false;
    }
    return true;
}

/* Returns what is wrong with the name, or NULL. */
static const char *read_ascii_name(struct slice text, struct host *host)
{
    size_t label = 0;

    if (text.length && text.data[text.length - 1] == '.')
        text.length--;
    if (text.length == 0)
        return "is empty, and a host name is needed";
    if (text.length > HOST_MAX)
        return "is longer than the 253 characters that a host name may have";
    if (text.data[0] == '-')
        return "is not a host name: it starts with a hyphen";
    for (size_t i = 0; i < text.length; i++) {
        char c = host->text[i] = ascii_lower(text.data[i]);

        if (c != '.' && !is_name_character(c))
            return "is not a host name: only letters, digits, '-', '_' and '.' may be in one";
        if (c == '.' && (i == label || i + 1 == text.length))
            return "is not a host name: it has an empty label";
        if (c == '.')
            label = i + 1;
        else if (i - label >= LABEL_MAX)
            return "is not a host name: a label is longer than 63 characters";
    }
    host->text[text.length] = '\0';
    host->length = (uint8_t)text.length;
    if (is_numeric(slice_skip(host_slice(host), label)) &&
        !address_parse(host_slice(host), &host->address))
        return "is numeric but not a plain address such as 192.0.2.7";
    return NULL;
}

static const char *read_unicode_name(struct slice text, struct host *host)
{
    const char *problem = "is not a valid international host name";
    char *ascii = NULL;

    if (text.length > UNICODE_NAME_MAX || memchr(text.data, '\0', text.length))
        return problem;

    char *unicode = slice_dup(text);

    if (idn2_to_ascii_8z(unicode, &ascii, IDN2_NFC_INPUT | IDN2_NONTRANSITIONAL) == IDN2_OK)
        problem = read_ascii_name(slice_of(ascii), host);
    idn2_free(ascii);
    free(unicode);
    return problem;
}

static const char *read_ipv6(struct slice text, struct host *host)
{
    struct address address;

    if (text.data[0] == '[' && text.data[text.length - 1] == ']')
        text = slice_take(slice_skip(text, 1), text.length - 2);
    if (!address_parse(text, &address) || address.family != AF_INET6)
        return "is neither a host name nor an IPv6 address";
    host_from_address(&address, host);
    return NULL;
}

bool host_parse(struct slice text, struct host *host, struct diag *diag)
{
    const char *(*read)(struct slice, struct host *) = read_ascii_name;

    for (size_t i = 0; i < text.length && read != read_ipv6; i++) {
        if (text.data[i] == ':')
            read = read_ipv6;
        else if (text.data[i] & 0x80)
            read = read_unicode_name;
    }
    host->address = (struct address){0};

    const char *problem = read(text, host);

    if (!problem)
        return true;
    *host = (struct host){0};
    return diag_quote(diag, text, problem);
}

void host_from_address(const struct address *address, struct host *host)
{
    host->address = *address;
    host->length = (uint8_t)strlen(address_format(address, host->text));
}

bool authority_parse(struct slice text, struct host *host, uint16_t *port, struct diag *diag)
{
    struct slice rest = text, name;

    if (slice_starts_with(text, SLICE("[")))
        name = slice_take(text, slice_split(&rest, ']').length + 1);
    else
        name = slice_split(&rest, ':');
    rest = slice_skip(text, name.length);
    *port = 0;
    /* RFC 3986, section 3.2.3: the port after the colon may be empty. */
    if (rest.length &&
        (rest.data[0] != ':' || (rest.length > 1 && !port_parse(slice_skip(rest, 1), port)))) {
        *host = (struct host){0};
        return diag_quote(diag, text,
                          "is not HOST or HOST:PORT, with a port from 1 to 65535 and IPv6 in "
                          "brackets");
    }
    return host_parse(name, host, diag);
}

const char *authority_format(const struct host *host, uint16_t port, char text[AUTHORITY_TEXT_SIZE])
{
    size_t length = (size_t)snprintf(text, AUTHORITY_TEXT_SIZE,
                                     host->address.family == AF_INET6 ? "[%s]" : "%s", host->text);

    if (port)
        snprintf(text + length, AUTHORITY_TEXT_SIZE - length, ":%u", port);
    return text;
}

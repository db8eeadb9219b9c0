#include "common/reason.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "common/text.h"

#define REASON_ROW(id, name, status, error) [REASON_##id] = {name, error, status},
static const struct {
    const char *name, *proxy_error;
    unsigned status;
} reasons[REASON_COUNT] = {[REASON_NONE] = {"", "proxy_internal_error", 500}, REASONS(REASON_ROW)};

const char *reason_name(enum reason reason)
{
    return reasons[reason].name;
}

enum reason reason_from_name(struct slice name)
{
    for (enum reason reason = REASON_NONE; reason < REASON_COUNT; reason++)
        if (slice_equals(name, slice_of(reasons[reason].name)))
            return reason;
    return REASON_NONE;
}

enum cause cause_of_connect_error(int error)
{
    switch (error) {
    case ECONNREFUSED:
        return CAUSE_CONNECTION_REFUSED;
    case ENETUNREACH:
    case ENETDOWN:
    case EADDRNOTAVAIL:
    case EAFNOSUPPORT:
        return CAUSE_NETWORK_UNREACHABLE;
    case EHOSTUNREACH:
    case EHOSTDOWN:
        return CAUSE_HOST_UNREACHABLE;
    case ETIMEDOUT:
        return CAUSE_CONNECTION_TIMEOUT;
    default:
        return CAUSE_NONE;
    }
}

unsigned refusal_status(const struct refusal *refusal)
{
    return refusal->cause == CAUSE_SLOW_CLIENT ? 408 : reasons[refusal->reason].status;
}

const char *refusal_proxy_error(const struct refusal *refusal)
{
    switch (refusal->cause) {
    case CAUSE_CONNECTION_REFUSED:
        return "connection_refused";
    case CAUSE_NETWORK_UNREACHABLE:
    case CAUSE_HOST_UNREACHABLE:
        return "destination_ip_unroutable";
    case CAUSE_CONNECTION_TIMEOUT:
        return "connection_timeout";
    case CAUSE_DNS_TIMEOUT:
        return "dns_timeout";
    case CAUSE_TLS_FAILED:
        return "tls_protocol_error";
    case CAUSE_SLOW_CLIENT:
        return "http_request_error";
    default:
        return reasons[refusal->reason].proxy_error;
    }
}

bool reason_is_refusal(enum reason reason)
{
    return reasons[reason].status == 403 || reasons[reason].status == 407;
}

bool refusal_set(struct refusal *refusal, enum reason reason, const char *format, ...)
{
    char raw[sizeof(refusal->message)];
    struct buffer shown = {0};
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(raw, sizeof(raw), format, arguments);
    va_end(arguments);
    text_printable(&shown, slice_of(raw));
    snprintf(refusal->message, sizeof(refusal->message), "%s", buffer_text(&shown));
    buffer_free(&shown);
    refusal->reason = reason;
    refusal->cause = CAUSE_NONE;
    fix_clear(&refusal->fix);
    return false;
}

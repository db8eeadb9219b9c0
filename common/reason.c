#include "common/reason.h"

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

unsigned reason_status(enum reason reason)
{
    return reasons[reason].status;
}

const char *reason_proxy_error(enum reason reason)
{
    return reasons[reason].proxy_error;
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
    fix_clear(&refusal->fix);
    return false;
}

#include "common/diag.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/text.h"

enum { QUOTE_MAX = 80 };

/* Builds the text aside, because an argument may be the text that it replaces. */
PRINTF_LIKE(2, 0)
static void compose(struct diag *diag, const char *format, va_list arguments, const char *cause)
{
    int saved = errno;
    struct diag result = {0};

    vsnprintf(result.text, sizeof(result.text), format, arguments);
    if (cause) {
        strncat(result.text, ": ", sizeof(result.text) - 1 - strlen(result.text));
        strncat(result.text, cause, sizeof(result.text) - 1 - strlen(result.text));
    }
    if (diag)
        *diag = result;
    errno = saved;
}

bool diag_set(struct diag *diag, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    compose(diag, format, arguments, NULL);
    va_end(arguments);
    return false;
}

bool diag_errno(struct diag *diag, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    compose(diag, format, arguments, strerror(errno));
    va_end(arguments);
    return false;
}

bool diag_prefix(struct diag *diag, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    compose(diag, format, arguments, diag ? diag->text : NULL);
    va_end(arguments);
    return false;
}

bool diag_quote(struct diag *diag, struct slice input, const char *problem)
{
    struct buffer shown = {0};

    text_printable(&shown, slice_take(input, QUOTE_MAX));
    diag_set(diag, "'%s%s' %s", buffer_text(&shown), input.length > QUOTE_MAX ? "..." : "",
             problem);
    buffer_free(&shown);
    return false;
}

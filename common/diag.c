#include "common/diag.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/text.h"

enum { QUOTE_MAX = 80 };

static const char *const code_names[ERROR_CODES] = {
    "failed",   "exists",    "not_found",         "in_use",  "address_in_use",
    "too_many", "no_daemon", "permission_denied", "no_space"};

const char *error_code_name(enum error_code code)
{
    return code_names[code];
}

enum error_code error_code_from_name(const char *name)
{
    enum error_code code = ERROR_CODES - 1;

    while (code != ERROR_OTHER && strcmp(name, code_names[code]) != 0)
        code--;
    return code;
}

static enum error_code code_of_errno(void)
{
    switch (errno) {
    case ENOENT:
        return ERROR_NOT_FOUND;
    case EEXIST:
        return ERROR_EXISTS;
    case EADDRINUSE:
        return ERROR_ADDRESS_IN_USE;
    case EACCES:
    case EPERM:
        return ERROR_PERMISSION_DENIED;
    case ENOSPC:
    case EDQUOT:
        return ERROR_NO_SPACE;
    default:
        return ERROR_OTHER;
    }
}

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

bool diag_code(struct diag *diag, enum error_code code)
{
    if (diag)
        diag->code = code;
    return false;
}

bool diag_refuse(struct diag *diag, enum error_code code, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    compose(diag, format, arguments, NULL);
    va_end(arguments);
    return diag_code(diag, code);
}

bool diag_errno(struct diag *diag, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    compose(diag, format, arguments, strerror(errno));
    va_end(arguments);
    return diag_code(diag, code_of_errno());
}

bool diag_prefix(struct diag *diag, const char *format, ...)
{
    enum error_code code = diag ? diag->code : ERROR_OTHER;
    va_list arguments;

    va_start(arguments, format);
    compose(diag, format, arguments, diag ? diag->text : NULL);
    va_end(arguments);
    return diag_code(diag, code);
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

/* Why something failed, in words for a person. Libraries fill one in; only programs print. */
#pragma once

#include <stdbool.h>

#include "common/alloc.h"
#include "common/slice.h"

/* The kind of failure, for programs. */
enum error_code {
    ERROR_OTHER,
    ERROR_EXISTS,
    ERROR_NOT_FOUND,
    ERROR_IN_USE,
    ERROR_ADDRESS_IN_USE,
    ERROR_TOO_MANY,
    ERROR_NO_DAEMON,
    ERROR_PERMISSION_DENIED,
    ERROR_NO_SPACE,
    ERROR_CODES,
};

const char *error_code_name(enum error_code code);
/* An unknown name gives ERROR_OTHER. */
enum error_code error_code_from_name(const char *name);

struct diag {
    char text[768];
    enum error_code code;
};

/* All return false, so that `return diag_set(...)` reports a failure. `diag` may be NULL. */
bool diag_set(struct diag *diag, const char *format, ...) PRINTF_LIKE(2, 3);
/* The same with a code; and setting the code alone. */
bool diag_refuse(struct diag *diag, enum error_code code, const char *format, ...)
    PRINTF_LIKE(3, 4);
bool diag_code(struct diag *diag, enum error_code code);
/* Ends the text with ": " and the meaning of errno, which it preserves and takes the code from. */
bool diag_errno(struct diag *diag, const char *format, ...) PRINTF_LIKE(2, 3);
/* Puts the place, and ": ", before the text that is there. The code stays. */
bool diag_prefix(struct diag *diag, const char *format, ...) PRINTF_LIKE(2, 3);
/* Quotes the start of `input`, made printable, before `problem`: "'a b' is not a host name". */
bool diag_quote(struct diag *diag, struct slice input, const char *problem);

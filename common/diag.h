/* Why something failed, in words for a person. Libraries fill one in; only programs print. */
#pragma once

#include <stdbool.h>

#include "common/alloc.h"
#include "common/slice.h"

struct diag {
    char text[768];
};

/* All return false, so that `return diag_set(...)` reports a failure. `diag` may be NULL. */
bool diag_set(struct diag *diag, const char *format, ...) PRINTF_LIKE(2, 3);
/* Ends the text with ": " and the meaning of errno, which it preserves. */
bool diag_errno(struct diag *diag, const char *format, ...) PRINTF_LIKE(2, 3);
/* Puts the place, and ": ", before the text that is there. */
bool diag_prefix(struct diag *diag, const char *format, ...) PRINTF_LIKE(2, 3);
/* Quotes the start of `input`, made printable, before `problem`: "'a b' is not a host name". */
bool diag_quote(struct diag *diag, struct slice input, const char *problem);

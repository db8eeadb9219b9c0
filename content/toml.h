/* Reads a TOML document's statements in order, without building it. Values are checked only as far
 * as finding their end takes, and come as they were written. */
#pragma once

#include "common/diag.h"

enum { TOML_NESTING_MAX = 32 };

/* A header, or a key with its value. All is borrowed from the text. */
struct toml_statement {
    struct slice key;   /* dotted, as written; of a header, what its brackets hold */
    struct slice value; /* empty for a header */
    bool is_list;       /* the header has double brackets */
    size_t line;
};

/* Stops when `visit` fails. The diagnostic starts with the line. */
bool toml_each(struct slice text,
               bool (*visit)(const struct toml_statement *statement, void *context,
                             struct diag *diag),
               void *context, struct diag *diag);

/* What the quotes of a one-line string hold, with its escapes as they are; else nothing. */
struct slice toml_string(struct slice value);

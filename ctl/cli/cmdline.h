/* Reads egressctl's command line against the tables of commands and flags. */
#pragma once

#include "ctl/cli/command.h"

struct cmdline {
    struct invocation invocation; /* its command is NULL unless `words` name a whole one */
    struct buffer words;          /* as much of a command's name as was typed: "ca", "ca export" */
    bool help, version;
    const struct flag *unfinished; /* the one that ends the line and lacks its value, if any */
    struct argument *arguments;    /* what the invocation borrows */
};

/* `argv` ends with NULL, lacks the program's name, and must outlive `line`. Call cmdline_free()
 * whatever the result. */
bool cmdline_parse(struct cmdline *line, char **argv, struct diag *diag);
void cmdline_free(struct cmdline *line);

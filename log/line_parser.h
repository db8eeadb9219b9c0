/* Reads one line of the audit log. */
#pragma once

#include <jansson.h>

#include "log/record.h"

/* Its text is borrowed from the line and the parser, until either changes. */
struct log_entry {
    uint64_t version, seq;
    struct record record; /* but for its client and address, which few readers need parsed */
    struct slice time, prev, client, address;
    struct slice event, via, mode, verdict, reason; /* as written */
    struct slice fix_command;                 /* records of 0.1.0 have this, and no `record.fix` */
    const json_t *added, *removed, *settings; /* of a change; or NULL */
};

/* A zeroed one is ready. */
struct log_parser {
    json_t *tree;
    struct fix fix;
    struct buffer actions, labels;
    char minute[16]; /* of the last time read, with its value */
    int64_t minute_ms;
};

enum log_line { LOG_LINE_OK, LOG_LINE_DAMAGED, LOG_LINE_NEWER };

/* `line` is without its newline. Unknown members are ignored. */
enum log_line log_line_parse(struct log_parser *parser, struct slice line, struct log_entry *entry);
void log_parser_free(struct log_parser *parser);

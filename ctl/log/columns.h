/* Pieces of output that the review commands share. Each keeps a sandbox's text inert. */
#pragma once

#include "common/buffer.h"
#include "ctl/cli/command.h"

/* HOST, with the port unless it is 0 or 443, made printable. */
void cell_destination(struct buffer *out, struct slice host, uint16_t port);

/* A CSV field and its comma (RFC 4180), which no spreadsheet takes for a formula. */
void cell_csv(struct buffer *out, struct slice text);
/* Replaces the last comma with the end of the row, prints the row and clears it. */
void cell_csv_print_row(struct buffer *row);

/* A code span that can stand in a Markdown table; nothing for empty text. */
void cell_markdown(struct buffer *out, struct slice text);

/* Reads --limit, which gives UINT64_MAX if it is absent, and checks that at most one of --json,
 * --csv and --markdown is given. */
bool cell_read_options(const struct invocation *invocation, uint64_t *limit, struct diag *diag);

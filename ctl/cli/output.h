/* What egressctl prints: errors, JSON, and aligned columns. Untrusted text is made printable. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "common/alloc.h"
#include "common/buffer.h"
#include "common/diag.h"

/* Prints "egressctl: ..." on standard error and returns `status`. */
int fail(int status, const char *format, ...) PRINTF_LIKE(2, 3);
/* The same from a diagnostic, whose code it keeps for print_error_as_json(). */
int fail_with(int status, const struct diag *diag);
/* The same, for what is no fault. */
void notice(const char *format, ...) PRINTF_LIKE(1, 2);
/* Prints "egressctl: warning: ..." on standard error. */
void warning(const char *format, ...) PRINTF_LIKE(1, 2);

/* Prints the value on one line of standard output, and drops the reference. */
void print_json(json_t *value);

/* Prints the first failure as {"error": CODE, "message": ...}, unless there was none or
 * print_json() has already given an answer. */
void print_error_as_json(void);

enum colour { COLOUR_NONE, COLOUR_RED, COLOUR_GREEN, COLOUR_YELLOW, COLOUR_DIM, COLOUR_BOLD };

/* The escape sequence, or "" unless `stream` is a terminal and NO_COLOR is unset. COLOUR_NONE gives
 * the one that ends a colour. */
const char *colour(FILE *stream, enum colour which);

/* The width of the terminal on `stream`, or 0 if it is none. */
unsigned terminal_width(FILE *stream);

/* Rows of cells, printed in aligned columns. `headings` ends with NULL; one that starts with '>'
 * is that of a column aligned to the right. */
struct grid *grid_new(const char *const *headings);
/* Adds the next cell, row by row. */
void grid_cell(struct grid *grid, enum colour which, const char *format, ...) PRINTF_LIKE(3, 4);
/* Prints the grid, cutting the widest cells if a terminal is too narrow, and frees it. */
void grid_print(struct grid *grid, FILE *stream);

/* Moves through the lines of a file that may be growing, in either direction and in fixed memory.
 * A line too long for the window comes in pieces, none of which is a record. */
#pragma once

#include <sys/types.h>

#include "common/slice.h"

struct log_line_reader {
    int fd;         /* borrowed */
    off_t position; /* the start of the next line */
    int error;      /* the errno of a read that failed, after which the file seems to end */

    char *data;
    off_t base;
    size_t length;
};

/* Starts at the beginning of `fd`. The window is zeroed, or was in use. */
void log_line_reader_open(struct log_line_reader *window, int fd);
void log_line_reader_free(struct log_line_reader *window);

/* Goes to the end of the last whole line, and returns the number of bytes that follow it. */
off_t log_line_reader_to_end(struct log_line_reader *window);

/* A line is given without its newline, and is valid until the next call. A last line that has none
 * is not given: it may still be being written. */
bool log_line_reader_next(struct log_line_reader *window, struct slice *line);
bool log_line_reader_previous(struct log_line_reader *window, struct slice *line);

/* The start of that unfinished line, at the end of the file. */
struct slice log_line_reader_rest(struct log_line_reader *window);

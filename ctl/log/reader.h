/* Reads the audit log as one sequence of records across its files, forwards or backwards, in fixed
 * memory, while a daemon may be writing and rotating it. */
#pragma once

#include "log/files.h"
#include "log/line_parser.h"

struct reader;

/* Starts before the oldest record. A log that does not exist yet is empty. */
struct reader *reader_open(const struct state *state, struct diag *diag);
/* False if the reading ended early: a file could not be read, or is from a newer version. */
bool reader_close(struct reader *reader, struct diag *diag);

/* Where the daemon sends its records instead, if not to a file that can be read; else NULL. */
const char *reader_diverted_to(const struct reader *reader);

/* Keeps the oldest files open, so that retention cannot take them from a reader that must see every
 * record. Call it first, and not with reader_refresh(). */
void reader_hold_files(struct reader *reader);
/* Whether the log has been rotated or pruned since it was opened, so that some of it was not read.
 */
bool reader_was_overtaken(const struct reader *reader);

/* Leaves out the files that were last written before this time. Call it first. */
void reader_skip_older(struct reader *reader, int64_t time_ms);
/* Moves to just after the record `seq`, and warns if some that followed it are gone. Fails if the
 * log ends before it, as another log or a restored one may. */
bool reader_skip_through(struct reader *reader, uint64_t seq, struct diag *diag);
void reader_to_end(struct reader *reader);
/* Goes to just before the first record whose number is at least `seq`, by bisection. */
void reader_seek(struct reader *reader, uint64_t seq);

/* The entry is valid until the next call. Going forwards, damaged lines are reported on standard
 * error; either way they are skipped. After a step one way, a step back gives the same record. */
bool reader_next(struct reader *reader, struct log_entry *entry);
bool reader_previous(struct reader *reader, struct log_entry *entry);
/* The next line, whatever it holds. */
bool reader_next_line(struct reader *reader, struct slice *line);

/* The last line given, as it is stored and without its newline. */
struct slice reader_line(const struct reader *reader);

/* The place of a line, which stays meaningful as the reader moves on. */
struct log_position {
    size_t file;
    off_t offset;
};

struct log_position reader_position(const struct reader *reader);
/* "PATH:LINE", which the caller frees. It counts lines, so it is slow. */
char *reader_describe(const struct reader *reader, struct log_position position);
const struct log_place *reader_place(const struct reader *reader);

/* After reader_next() has found the end: looks whether the log has gone on in another file. More
 * may come from reader_next() in any case. False if reading has failed. */
bool reader_refresh(struct reader *reader);

/* Shows how far it has come on standard error, if that is a terminal and reading takes a while. */
void reader_show_progress(struct reader *reader);

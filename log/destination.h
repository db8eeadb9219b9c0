/* What the log is being written to: a file, a pipe, a socket or standard output. */
#pragma once

#include "log/files.h"

/* Set `state`, and `fd` to -1, and zero the rest. */
struct log_destination {
    const struct state *state;
    int fd;
    char *file; /* as in a log_note */
    struct log_place place;
    bool stream, socket;
    uint64_t size;
};

/* `path` is the setting: as it was typed, "-", or NULL for the usual place. Close the target
 * whatever the result. */
bool log_destination_open(struct log_destination *target, const char *path, struct diag *diag);

/* The same from the `file` of a log_note, in which no link is followed. */
bool log_destination_open_noted(struct log_destination *target, const char *file,
                                struct diag *diag);
void log_destination_close(struct log_destination *target);

const char *log_destination_name(const struct log_destination *target);

/* These two are for a file: whether its name still means it, and going on in the one that it does.
 */
bool log_destination_is_named(const struct log_destination *target);
bool log_destination_reopen(struct log_destination *target, struct diag *diag);

enum log_flush {
    LOG_FLUSH_DONE,
    LOG_FLUSH_BLOCKED, /* a stream is full: try again when its descriptor is writable */
    LOG_FLUSH_FAILED,
};

/* Writes and consumes what it can of `queue`, without waiting. A file ends in a whole line. */
enum log_flush log_destination_write(struct log_destination *target, struct buffer *queue,
                                     struct diag *diag);

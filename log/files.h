/* Where the log's files are, and their order. The file being written is NAME. Once full it becomes
 * NAME.NNNNNNNNNNNN, after the number of its last record. */
#pragma once

#include <sys/stat.h>

#include "common/store/state.h"
#include "log/hash.h"

#define LOG_USUAL_FILE "log/audit.jsonl"
#define LOG_NOTE_FILE "log/head.json"

/* What the last daemon noted in the state directory about its log. */
struct log_note {
    char *file;  /* an absolute path, "-", or NULL for the usual place */
    bool stream; /* it cannot be read back */
    uint64_t seq;
    struct log_hash head;
};

/* Without a note, gives that of an empty log in the usual place. The caller frees `file`. */
bool log_note_read(const struct state *state, struct log_note *note, struct diag *diag);
bool log_note_write(const struct state *state, const struct log_note *note, struct diag *diag);

struct log_place {
    int directory;
    char *path;
    const char *name; /* the end of `path` */
};

/* `file` is an absolute path, or NULL for the usual place. */
bool log_place_open(struct log_place *place, const struct state *state, const char *file,
                    struct diag *diag);
/* Harmless on a zeroed one. */
void log_place_close(struct log_place *place);

/* The name for the present file, if it ends with record `seq`. The caller frees it. */
char *log_place_rotated_name(const struct log_place *place, uint64_t seq);
/* The reverse; 0 if it is no such name. */
uint64_t log_place_rotated_seq(const struct log_place *place, struct slice name);

struct log_file {
    char *name;
    uint64_t seq; /* of one of its records */
    bool own;     /* we gave it its name, and may remove it */
    struct stat status;
};

struct log_files {
    struct log_file *items;
    size_t count;
};

/* The earlier files, oldest first. They include those that another tool renamed to NAME.1 or
 * NAME-20240101, as long as they are not compressed. */
bool log_files_list(const struct log_place *place, struct log_files *files, struct diag *diag);
void log_files_free(struct log_files *files);

/* The number and time of the first record of a file. False if it begins with none. */
bool log_file_first(int fd, uint64_t *seq, int64_t *time_ms);

static inline bool log_file_is_same(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

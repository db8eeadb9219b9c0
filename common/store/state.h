/* The state directory. Paths are relative to it, no symbolic link in it is written through, and
 * whatever is created in it gets its owner. On failure errno tells why, as well as `diag`. */
#pragma once

#include <sys/types.h>

#include "common/buffer.h"
#include "common/diag.h"

#define STATE_SYSTEM_PATH "/var/lib/egress"
#define DEFAULT_SANDBOX "default"

/* The directory's mode while its group may pass through it, to the log. */
enum { STATE_MODE_SHARED = 0710 };

struct state {
    char *path; /* absolute */
    int fd;
    uid_t owner;
    gid_t group;
};

/* Opens `path`, or the default directory if that is NULL, and creates it on first use. */
bool state_open(struct state *state, const char *path, struct diag *diag);
void state_close(struct state *state);

/* open() for a file of the directory. O_CREAT also makes its missing parents. Returns -1 on
 * failure. */
int state_open_file(const struct state *state, const char *path, int flags, struct diag *diag);

bool state_exists(const struct state *state, const char *path);
bool state_make_directory(const struct state *state, const char *path, struct diag *diag);

/* Appends the file's contents; errno is ENOENT if there is no such file. */
bool state_read(const struct state *state, const char *path, size_t limit, struct buffer *out,
                struct diag *diag);

enum durability {
    STATE_DURABLE,  /* on the disk when the call returns */
    STATE_VOLATILE, /* for what can be made again, or ends with its process */
};

/* Replaces the file in one step: a reader, or a crash, finds the old contents or the new. */
bool state_write(const struct state *state, const char *path, struct slice contents,
                 enum durability durability, struct diag *diag);

/* Renames a file or a folder, durably. */
bool state_move(const struct state *state, const char *from, const char *to, struct diag *diag);

/* Makes a new folder removed/NAME-TIME, for what a command would otherwise destroy. Returns its
 * path, which the caller frees, or NULL. */
char *state_make_removed_folder(const struct state *state, const char *name, struct diag *diag);

/* Removes a file, or a folder with all that it holds. It is no error if there is none. */
bool state_remove(const struct state *state, const char *path, struct diag *diag);

/* Takes the exclusive lock on the file `path`, until the descriptor returned is closed. Returns -1
 * on failure; without `wait`, errno is EWOULDBLOCK if someone else holds it. */
int state_lock(const struct state *state, const char *path, bool wait, struct diag *diag);

/* Whole files, anywhere. For those of the state directory, see common/store/state.h. */
#pragma once

#include "common/buffer.h"
#include "common/diag.h"

/* Appends the contents. More than `limit` bytes is an error (EFBIG). `path` is relative to
 * `directory`, which may be AT_FDCWD. On failure errno tells why. */
bool file_read(int directory, const char *path, size_t limit, struct buffer *out,
               struct diag *diag);
/* The same from a descriptor, which `name` stands for in the diagnostic. */
bool file_read_fd(int fd, const char *name, size_t limit, struct buffer *out, struct diag *diag);

/* The same from a path that a user typed, where "-" is standard input; and what to call it. */
bool file_read_input(const char *path, size_t limit, struct buffer *out, struct diag *diag);
const char *file_input_name(const char *path);

/* Writes everything to a blocking descriptor. On failure errno tells why. */
bool file_write_fd(int fd, struct slice bytes);

/* close() for a clean-up: harmless on -1, and it leaves errno alone. */
void file_close(int fd);

/* The path of a data file or folder of the package, such as "presets": beside the running
 * program's installation, or in its source tree. The caller frees it. NULL if it is nowhere. */
char *file_find_data(const char *name);

/* The path of a program of the package that users do not run: in the build's folder, in an
 * installed tree wherever that was moved, or else where make would put it. The caller frees it. */
char *file_find_program(const char *name);

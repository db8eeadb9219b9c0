/* Handling, from outside the jail, files that a command may have made: pipes in the place of files,
 * links to anywhere, folders that their owner may not read. On failure errno tells why. */
#pragma once

#include "common/buffer.h"

/* open(), but it follows no symbolic link in any part of the path and never waits. */
int untrusted_open(int folder, const char *path, int flags);

/* Appends the contents of a regular file, if it is small enough to be one of settings. */
bool untrusted_read(int folder, const char *path, struct buffer *out);

/* Lets this process into its user's own files whatever their modes, by moving it to a user
 * namespace. It cannot be undone, so call it last. */
void untrusted_override_modes(void);

/* Tells whether a file has changed without reading it. */
#pragma once

#include <stdint.h>

/* A number that changes when the file is written or replaced, also behind a symbolic link. It is 0
 * if there is no such file. `directory` may be AT_FDCWD. */
uint64_t file_stamp(int directory, const char *path);

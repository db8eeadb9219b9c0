/* A shared mapping of a file that someone may truncate, or whose disk may fail. Either would end
 * the process with SIGBUS. Here the whole mapping turns into private zeroes instead. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Readable and writable. NULL on failure, and errno tells why. */
void *guarded_map(int fd, size_t size);
/* Puts another file at the same address in one step, or zeroes if `fd` is -1. */
bool guarded_remap(void *address, size_t size, int fd);
void guarded_unmap(void *address, size_t size);

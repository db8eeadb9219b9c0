/* Forks a child that has nothing of the supervisor's but its memory. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Like fork(). The child dies with its parent, and keeps only standard error and these descriptors.
 * `name` is what ps shows. */
pid_t spawn_child(const char *name, const int *kept, size_t count);

/* Makes `count` pairs of connected SOCK_SEQPACKET sockets, or none. */
bool spawn_socket_pairs(int *near, int *far, size_t count);
void spawn_close_all(const int *fds, size_t count);

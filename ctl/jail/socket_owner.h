/* Finds the process that holds a socket. The kernel keeps no such index, so this looks through
 * descriptors under /proc, in the order that nearly always makes the first look the last. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "common/buffer.h"

struct socket_owners {
    int proc, load; /* /proc and its loadavg */
    struct buffer path;
    uint32_t wanted;
    struct known_process *processes; /* the likeliest last */
    size_t count, capacity, tidy_at;
    pid_t newest;
    int last_fd;   /* that of the last socket found, or 0 */
    pid_t guessed; /* the process whose usual descriptors have been tried for this socket */
    unsigned looks_left;
};

void socket_owners_open(struct socket_owners *owners);
void socket_owners_close(struct socket_owners *owners);

/* The process with a descriptor for this inode, or 0 if none is found in a bounded time. */
pid_t socket_owner_find(struct socket_owners *owners, uint32_t inode);

/* Reads the link `name`, such as "/exe", of a process. Returns its length, or 0. */
size_t socket_owner_read_link(struct socket_owners *owners, pid_t pid, struct slice name, char *out,
                              size_t size);

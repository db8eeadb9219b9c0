/* Finds the process that holds a socket. The kernel keeps no such index, so this looks through
 * descriptors under /proc, in the order that nearly always makes the first look the last. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

/* Set `proc`, a descriptor of /proc, and zero the rest. */
struct socket_owners {
    int proc;
    struct known_process *processes; /* the likeliest last */
    size_t count, capacity, tidy_at;
    pid_t newest;
    int last_fd;   /* that of the last socket found, or 0 */
    pid_t guessed; /* the process whose usual descriptors have been tried for this socket */
    unsigned looks_left;
};

/* The process with a descriptor for this inode, or 0 if none is found in a bounded time. */
pid_t socket_owner_find(struct socket_owners *owners, uint32_t inode);
void socket_owners_free(struct socket_owners *owners);

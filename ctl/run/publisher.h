/* Serves a run's published ports. For each, a process in the jail's network, but out of the
 * command's sight, accepts on the host's listener and connects to the command. It then hands both
 * connections to the daemon, which moves, counts and logs their bytes. It never reads one. */
#pragma once

#include <sys/types.h>

#include "ctl/run/ports.h"

/* A zeroed one has no ports. */
struct publisher {
    pid_t processes[PUBLISHED_PORTS_MAX];
    size_t count;
    int jail_socket; /* borrowed: any socket of the jail's network */
    int pairs;       /* the sending end of the daemon's "published" listener */
    bool open;
};

/* Returns the listener, for the daemon, or -1. */
int publisher_open(struct publisher *publisher, int jail_socket, struct diag *diag);
/* Takes over `listener`, whose clients are to reach `port` in the jail. */
bool publisher_add(struct publisher *publisher, int listener, uint16_t port, struct diag *diag);
/* Closes the port that this one of `processes` serves. Its connections go on. */
void publisher_remove(struct publisher *publisher, pid_t process);
/* The host's ports are free again when it returns. */
void publisher_close(struct publisher *publisher);

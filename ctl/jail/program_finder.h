/* Answers the daemon, in the jail's first process, which program made each connection. See
 * common/control/program_query.h. */
#pragma once

#include <poll.h>

#include "common/control/program_query.h"
#include "ctl/jail/socket_owner.h"

struct program_finder {
    int channel;     /* or -1, and then it does nothing */
    int diagnostics; /* the kernel's tables of sockets */
    struct socket_owners owners;

    /* An answer that the channel had no room for. */
    int connection; /* or -1 */
    struct program_query answer;
    size_t answer_size;
};

/* Takes over `channel`. */
void program_finder_open(struct program_finder *finder, int channel);

/* Fills in what to wait for, and returns the timeout for poll(). */
int program_finder_prepare(const struct program_finder *finder, struct pollfd *fd);
/* Call it after each poll(). */
void program_finder_attend(struct program_finder *finder, bool readable);

/* Gives back the connections that still wait, so that they are logged. */
void program_finder_close(struct program_finder *finder);

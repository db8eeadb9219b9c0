/* How a worker learns which program of a run made a connection. It sends the connection that it
 * has accepted to the jail's first process, with one of these, and gets both back. So neither side
 * keeps anything, and any worker can take the answer. */
#pragma once

#include <stdint.h>

#include "common/net/address.h"

enum { PROGRAM_PATH_MAX = 1024 };

struct program_query {
    struct endpoint peer;
    uint8_t transparent; /* it was redirected, not sent to the proxy's port */

    /* The answer. A datagram ends where the text does. */
    uint32_t pid; /* 0 if it is not known */
    uint16_t program_length;
    char text[2 * PROGRAM_PATH_MAX]; /* the executable's path, then the folder's */
};

enum { PROGRAM_QUERY_SIZE = offsetof(struct program_query, text) };

/* Finds the two paths in an answer of `size` bytes. They adjoin. False if it is malformed. */
bool program_answer_split(const struct program_query *answer, size_t size, struct slice *path,
                          struct slice *cwd);

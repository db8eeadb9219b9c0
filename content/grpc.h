/* Follows the length prefixes of a gRPC stream. Its peer may answer each message, so whatever holds
 * bytes back has to know where one ends. */
#pragma once

#include "common/slice.h"

/* Starts zeroed. */
struct grpc_reader {
    bool compressed; /* some message so far was */

    unsigned prefix_read;
    uint32_t left;
};

/* Takes the next bytes of the stream, and returns how many of them there are up to the end of the
 * last message that they complete; 0 if they complete none. */
size_t grpc_read(struct grpc_reader *reader, struct slice bytes);

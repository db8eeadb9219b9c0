/* Follows the frame headers of an HTTP/2 client, to notice DATA or HEADERS on a stream that it has
 * ended or reset (RFC 9113, section 5.1). nghttp2 forgets closed streams, and ignores such frames.
 */
#pragma once

#include "common/slice.h"

enum { H2_FRAME_HEADER_SIZE = 9, H2_ENDED_STREAMS_MAX = 32 };

/* A zeroed one stands before the client's preface. */
struct h2_frames {
    bool begun;
    uint8_t header_length;
    char header[H2_FRAME_HEADER_SIZE];
    size_t skipping;                      /* what is left of the preface or of a payload */
    uint32_t ended[H2_ENDED_STREAMS_MAX]; /* the latest */
    uint32_t highest_ended, ended_count;
};

/* Takes the connection's next bytes. Returns their length or, if they complete the header of such a
 * frame, how many of them come before it. */
size_t h2_frames_check(struct h2_frames *frames, struct slice bytes);

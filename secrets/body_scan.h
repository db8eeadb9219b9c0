/* Scans a request body as it streams: inflated if it is compressed, and message by message if it
 * is gRPC. What it lets through is always the body's own bytes. */
#pragma once

#include <zlib.h>

#include "secrets/scanner.h"

/* A body may inflate to the allowance plus its own size times the ratio, and may keep this many
 * compressed bytes waiting on one undecided match. Going beyond is a finding. */
enum { BODY_INFLATE_ALLOWANCE = 16 << 20, BODY_INFLATE_RATIO = 100, BODY_HELD_MAX = 256 << 10 };

enum body_coding {
    BODY_UNKNOWN, /* gzip if it starts like gzip, else plain */
    BODY_PLAIN,
    BODY_DEFLATED, /* with a gzip or a zlib header */
    BODY_GRPC,
};

/* Set `scanner.list` and `coding`, and zero the rest. It may not be moved once it has been fed. */
struct body_scan {
    struct scanner scanner;
    enum body_coding coding;

    z_stream inflater;
    struct buffer held;      /* compressed bytes; the first `released` were last let through */
    size_t released, marked; /* `marked` of them are clear once `mark` inflated bytes are */
    uint64_t mark, taken, yielded; /* the last two count bytes into and out of the inflater */

    uint64_t frame_left; /* of the gRPC message, once its prefix is read */
    unsigned prefix_read;
};

/* As scanner_feed(). The finding is that of `scanner`. */
bool body_scan_feed(struct body_scan *scan, struct slice bytes, bool last, struct slice *clear);
void body_scan_free(struct body_scan *scan);

/* What the proxy process, the supervisor and egressctl agree on about captures. A capture is a file
 * of JSON, which docs/review.md describes. It is named after its SHA-256, which its request's
 * record holds, so the log's chain covers it. */
#pragma once

#include "common/store/sandbox.h"
#include "log/hash.h"

/* Has a folder for each sandbox. A run's captures are in that of the sandbox it was made from. */
#define CAPTURES_FOLDER "captures"

/* Follows the name of a file until it is whole. */
#define CAPTURE_PART_SUFFIX ".part"

/* In a record, in place of the hash. */
#define CAPTURE_DROPPED "dropped"

/* The kinds of `daemon` record whose detail lists captures, each by the start of its hash. */
#define CAPTURES_PRUNED "captures_pruned"
#define CAPTURES_LOST "captures_lost"

enum {
    CAPTURE_VERSION = 1,
    CAPTURE_FILE_MAX = 64 << 20,
    CAPTURE_CHUNK_MAX = 64 << 10,
    CAPTURE_SHORT_HASH = 16,
};

/* A worker sends a capture to the supervisor in order, in datagrams of this and then some bytes. */
struct capture_chunk_head {
    char sandbox[SANDBOX_NAME_MAX + 1];
    struct log_hash hash;
    uint8_t last;
};

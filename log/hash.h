/* The link of the log's chain: the SHA-256 of a line, in hex. */
#pragma once

#include <openssl/types.h>

#include "common/slice.h"

enum { LOG_HASH_LENGTH = 64 };

struct log_hash {
    char text[LOG_HASH_LENGTH + 1];
};

/* The "prev" of the very first record: all zeros. */
struct log_hash log_hash_origin(void);

/* Keeps the digest at hand, which costs as much to look up as to compute. A zeroed one is ready. */
struct log_hasher {
    EVP_MD *digest;
    EVP_MD_CTX *context;
};

void log_hash_line(struct log_hasher *hasher, struct slice line, struct log_hash *hash);
void log_hasher_free(struct log_hasher *hasher);

static inline bool log_hash_is(const struct log_hash *hash, struct slice text)
{
    return slice_equals((struct slice){hash->text, LOG_HASH_LENGTH}, text);
}

/* 64 hex digits in either case. */
bool log_hash_parse(struct slice text, struct log_hash *hash);

/* What passes between the signer and a worker, and how the worker turns it into OpenSSL's objects.
 * Both ends are the same build on one machine, so structures travel as they are in memory.
 *
 *     signer, once:   struct leaf_key, then the CA's chain as DER
 *     worker:         a host in its canonical spelling
 *     signer:         struct leaf_reply, that host, then the certificate, or nothing if refused
 */
#pragma once

#include <openssl/x509.h>

#include "common/slice.h"

enum {
    LEAF_MESSAGE_MAX = 48 << 10,
    LEAF_REQUESTS_MAX = 16, /* unanswered at a time, so that no socket ever fills */
};

/* A P-256 key pair. */
struct leaf_key {
    uint8_t secret[32];
    uint8_t point[65];
};

/* When a leaf may be served, in seconds since the epoch. */
struct leaf_term {
    int64_t from, until;
};

struct leaf_reply {
    struct leaf_term term;
    uint64_t host_length;
};

/* NULL if it is no key. */
EVP_PKEY *leaf_key_load(const struct leaf_key *raw);

/* Like d2i_X509() for a leaf from the signer, with the result of leaf_key_load(). */
X509 *leaf_load(struct slice der, EVP_PKEY *key);

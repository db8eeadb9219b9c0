/* A worker's bounded cache of leaf certificates, filled by the signer. */
#pragma once

#include <openssl/ssl.h>

#include "common/net/host.h"
#include "proxy/io/loop.h"
#include "proxy/io/resource_share.h"

struct leaf_cache;
struct leaf;

/* Embedded, zeroed, in whoever waits for a leaf. */
struct leaf_wait {
    /* `leaf` is valid only during the call. It is NULL if the signer gave none in time. */
    void (*done)(struct leaf_wait *wait, const struct leaf *leaf);

    /* The cache's own. */
    struct minting *minting;
    TAILQ_ENTRY(leaf_wait) link;
};

struct leaf_cache *leaf_cache_new(struct loop *loop);
void leaf_cache_free(struct leaf_cache *leaf_cache);

/* Takes over `fd`, the socket to a new signer. Empties the cache, since the CA may have changed,
 * and asks again for the leaves that are awaited. */
void leaf_cache_connect(struct leaf_cache *leaf_cache, int fd);

/* The cached leaf, valid until the loop next turns. Else returns NULL, and calls wait->done once,
 * within a bounded time and never from inside this call. A new leaf counts against `share`, and
 * sandboxes take turns at the signer. */
const struct leaf *leaf_cache_get(struct leaf_cache *leaf_cache, struct share *share,
                                  const struct host *host, struct leaf_wait *wait);
/* Harmless if it is not waiting. */
void leaf_cache_cancel(struct leaf_cache *leaf_cache, struct leaf_wait *wait);

/* Gives `ssl` the certificate, its key and the CA's chain. */
bool leaf_install(const struct leaf *leaf, SSL *ssl);

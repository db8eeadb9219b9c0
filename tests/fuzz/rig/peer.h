/* The far end of one of the proxy's connections: its client, or an origin. It never blocks. */
#pragma once

#include <openssl/ssl.h>

#include "common/buffer.h"
#include "common/net/address.h"

struct peer {
    int fd; /* -1 once it is closed */
    SSL *ssl;
    struct endpoint local;
    struct buffer unsent, received;
    bool finishing, finished;
};

/* Takes over a connected socket. */
void peer_open(struct peer *peer, int fd);
/* Takes over `ssl`. From here on everything goes through it. */
void peer_secure(struct peer *peer, SSL *ssl);

/* Sends and receives what it can. True if anything moved. */
bool peer_move(struct peer *peer);

/* Resets the connection. What was received stays, until peer_free(). */
void peer_reset(struct peer *peer);
void peer_free(struct peer *peer);

/* One client connection: CONNECT if asked, a full TLS handshake, then HTTP/1.1 requests. It checks
 * the chain, the name, and the status and length of each response. A connection that ends is
 * replaced in its slot while the run lasts. The caller owns the run and the slots. */
#pragma once

#include "tests/bench/load/options.h"
#include "tests/bench/load/tally.h"

#include <openssl/ssl.h>

struct run {
    struct options options;
    struct tally tally;
    SSL_CTX *tls;
    int epoll;
    long started, dialled, in_flight, parked;
    SSL **held; /* with room for every request that may start */
    long held_count;
};

enum stage { DIALLING, TUNNELLING, SHAKING_HANDS, UPLOADING, IN_HEAD, IN_BODY, PARKED };

struct connection {
    struct run *run;
    int fd;
    SSL *ssl;
    enum stage stage;
    double began;
    long sent, received;
    size_t head_length;
    char host[128], head[4096];
};

/* Returns a socket, or -1. */
int connection_dial(const struct options *options, int flags);

void connection_open(struct connection *connection, struct run *run);

/* Goes as far as it can without waiting. */
void connection_step(struct connection *connection);

/* Lets one that is parked at the barrier go on. */
void connection_resume(struct connection *connection);

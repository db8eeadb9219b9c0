/* Decides and logs the reply to one DNS message, however it arrived. */
#pragma once

#include "proxy/core/worker.h"

/* A datagram's ancillary data: the address to which it was sent. */
union dns_arrival {
    size_t aligned;
    char bytes[CMSG_SPACE(sizeof(struct in6_pktinfo))];
};

/* Who asked, and the way back. It is a plain value, so that a reply can come later. */
struct dns_asker {
    struct endpoint client;
    uint64_t listener;
    size_t size_limit; /* of a reply */
    /* Drops the reply if the listener or the connection has gone. */
    void (*send)(struct worker *worker, const struct dns_asker *asker, struct slice reply);

    /* For `send`. */
    uint64_t connection;
    struct sockaddr_storage peer;
    socklen_t peer_size;
    union dns_arrival arrival;
    size_t arrival_size;
};

/* Appends the reply, unless asker->send is to get it later. False if the message deserves none. */
bool dns_answer(struct worker *worker, const struct listener *listener,
                const struct dns_asker *asker, struct slice message, struct buffer *reply);

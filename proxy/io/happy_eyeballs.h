/* Connects to the first of several addresses that answers, starting one after another without
 * waiting long for any (RFC 8305). */
#pragma once

#include "proxy/io/resolver.h"

/* Embedded, zeroed, in its owner, who sets the two callbacks and the share. */
struct happy_eyeballs {
    /* Asked just before each address is tried. */
    bool (*may_try)(struct happy_eyeballs *attempts, const struct address *address);
    /* Gets the socket; or -1, with `error` 0 if no address was tried. */
    void (*done)(struct happy_eyeballs *attempts, int fd, const struct address *address);
    struct share *share; /* pays for each attempt; EMFILE if it cannot */
    int error;

    struct loop *loop;
    struct timer timer;
    struct runner {
        struct happy_eyeballs *attempts;
        struct endpoint endpoint;
        struct event *event; /* while it is connecting */
    } runners[LOOKUP_ADDRESSES_MAX];
    size_t count, started, running;
};

/* Calls race->done once, and never from inside this call. */
void happy_eyeballs_start(struct happy_eyeballs *attempts, struct loop *loop,
                          const struct address *addresses, size_t count, uint16_t port);
/* Harmless if it has ended or never began. */
void happy_eyeballs_cancel(struct happy_eyeballs *attempts);

/* Connects to the first of several addresses that answers, starting one after another without
 * waiting long for any (RFC 8305). */
#pragma once

#include "proxy/io/resolver.h"

/* Embedded, zeroed, in its owner, who sets the two callbacks. */
struct race {
    /* Asked just before each address is tried. */
    bool (*may_try)(struct race *race, const struct address *address);
    /* Gets the socket; or -1, with `error` 0 if no address was tried. */
    void (*done)(struct race *race, int fd, const struct address *address);
    int error;

    struct loop *loop;
    struct timer timer;
    struct runner {
        struct race *race;
        struct endpoint endpoint;
        struct event *event; /* while it is connecting */
    } runners[LOOKUP_ADDRESSES_MAX];
    size_t count, started, running;
};

/* Calls race->done once, and never from inside this call. */
void race_start(struct race *race, struct loop *loop, const struct address *addresses, size_t count,
                uint16_t port);
/* Harmless if it has ended or never began. */
void race_cancel(struct race *race);

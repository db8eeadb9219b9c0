/* The pool's insides. A site is everything that makes two connections interchangeable. */
#pragma once

#include "common/table.h"
#include "proxy/origin/origin.h"

/* Compared bytewise, up to the end of the host. */
struct site_key {
    uint64_t sandbox_id;
    uint64_t client_id; /* 0 unless the connections are signed in for one client */
    uint16_t port;
    uint8_t tls, offer;
    struct address given;
    char host[HOST_MAX];
};

struct site {
    struct pool *pool;
    struct site_key key;
    size_t key_size;
    size_t users;                 /* connections, and exchanges that wait for one */
    TAILQ_HEAD(, origin) offered; /* those that may take an exchange, last used first */
    SSL_SESSION *session;

    /* Until a site is known to need a connection for each request, one is dialled at a time. */
    bool dials_freely;
    struct seeker *leader;
    TAILQ_HEAD(, seeker) followers;

    TAILQ_ENTRY(site) unused_link;
};

struct pool {
    struct worker *worker;
    struct table sites;
    TAILQ_HEAD(, site) unused; /* kept for their sessions, oldest first */
    TAILQ_HEAD(, origin) idle; /* oldest first */
    size_t unused_count, idle_count;
};

/* The site of an exchange, with one more user. */
struct site *site_hold(struct pool *pool, struct exchange *exchange);
void site_drop(struct site *site);

/* Gives the exchange a connection that is already open, if one will do. */
bool site_lend(struct site *site, struct exchange *exchange);
/* Adds a new connection, and gives it to the exchange for which it was dialled. */
void site_add(struct site *site, struct origin *origin, struct exchange *exchange);

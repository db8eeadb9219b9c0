/* The daemon's listening sockets. The supervisor keeps them open, so that clients wait rather than
 * fail while the proxy process is replaced. Sandboxes that name the same address share one. */
#pragma once

#include "common/store/sandbox.h"
#include "proxy/io/loop.h"
#include "proxy/sandbox/snapshot.h"

enum { SOCKET_SET_MAX = 4 * SANDBOX_PORTS_MAX + 1 };

struct listening {
    uint64_t id;
    enum listener_kind kind;
    int fd;
    struct endpoint address; /* none for a socket that was handed in */
    bool any_port;           /* the kernel chose its port */
    size_t users;
    LIST_ENTRY(listening) link;
};

/* All of them. A zeroed one is empty. */
struct sockets {
    LIST_HEAD(, listening) all;
    LIST_HEAD(, listening) inherited; /* from the daemon before, and not asked for yet */
    uint64_t last_id;
};

/* Those of one user. A zeroed one is empty. */
struct socket_set {
    struct listening *at[SOCKET_SET_MAX];
    size_t count;
};

/* Whether a proxy port may be at an address that no interface has yet, as a bridge's is at boot. */
enum binding { BIND_OWN_ADDRESS, BIND_ANY_ADDRESS };

/* Adds a socket for each port, and two for a DNS port. Port 0 is replaced by the one that the
 * kernel chose. Release the set even on failure. */
bool sockets_open(struct sockets *sockets, struct ports ports[PORT_KINDS], enum binding binding,
                  struct socket_set *set, struct diag *diag);
/* Adds `fd`, which someone else has bound, and takes it over. The set must have room. */
void sockets_adopt(struct sockets *sockets, enum listener_kind kind, int fd,
                   struct socket_set *set);
/* Closes those that no other set holds, and empties the set. */
void sockets_release(struct socket_set *set);

/* A new "socket" message for the next daemon, and its reverse. */
json_t *sockets_describe(const struct listening *socket);
struct listening sockets_read(const json_t *json, int fd);
/* Takes over a socket of the daemon before. Opening its address then gives this one. */
void sockets_inherit(struct sockets *sockets, const struct listening *socket);
/* Adds the inherited socket with this id, if there is one. The set must have room. */
void sockets_claim(struct sockets *sockets, uint64_t id, struct socket_set *set);
void sockets_close_inherited(struct sockets *sockets);
/* Likewise, and their ports refuse at once, though the daemon before may still hold them. */
void sockets_shut_inherited(struct sockets *sockets);
/* True if `socket` is what opening `address` would give. */
bool sockets_match(const struct listening *socket, const struct endpoint *address);

/* A listening socket that belongs to no sandbox, or -1. Port 0 is replaced as above. */
int sockets_bind(struct endpoint *address, enum listener_kind kind, struct diag *diag);

/* What the command line and egressd.json set. Fixed for the life of the daemon. */
#pragma once

#include "common/net/host.h"

/* A company proxy through which everything leaves. */
struct parent_proxy {
    struct host host; /* of length 0 if there is none */
    uint16_t port;
    bool tls;
    char *authorization;         /* the value of Proxy-Authorization, or NULL */
    bool resolves;               /* hand it names, not checked addresses */
    struct pattern **exceptions; /* dialled directly */
    size_t exception_count;
};

struct timeouts {
    int64_t head_ms;        /* for a client's handshakes, and for each request head: 30 s */
    int64_t client_idle_ms; /* between a client's requests: 15 min */
    int64_t dns_ms;         /* 10 s */
    int64_t connect_ms;     /* for TCP, a parent proxy and TLS together: 30 s */
    int64_t stall_ms;       /* for a request on which no byte moves either way: 30 min */
    int64_t tunnel_idle_ms; /* likewise for a tunnel or a WebSocket: 24 h */
    int64_t pool_idle_ms;   /* for an unused origin connection: 60 s */
    int64_t approval_ms;    /* 2 min */
    int64_t shutdown_ms;    /* for requests to finish after SIGTERM: 5 s */
    int64_t drain_ms;       /* for the flows of the daemon that this one replaces: 30 min */
};

struct size_limits {
    size_t head_bytes;          /* 64 KiB */
    size_t connections;         /* from clients, in all: 20,000 */
    size_t sandbox_connections; /* from the clients of one sandbox: 12,000 */
    size_t h2_streams;          /* on one client connection: 256 */
    size_t pooled_connections;  /* idle ones to origins, for each worker: 1,024 */
    size_t buffered_bytes;      /* queued for slow peers, for each worker: 256 MiB */
};

struct settings {
    unsigned workers;
    struct endpoint *resolvers;
    size_t resolver_count;
    char **upstream_cas; /* paths */
    size_t upstream_ca_count;
    struct parent_proxy parent;
    struct timeouts timeouts;
    struct size_limits limits;
    struct cidr synthetic;
    bool log_queries;
};

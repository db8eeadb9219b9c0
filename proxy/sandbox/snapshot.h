/* A snapshot of every sandbox and listener. The proxy's main thread builds one for each change and
 * hands it to the workers, which only read it. Nothing in it may be used after the next one has
 * been adopted: ids are what last. */
#pragma once

#include <stdatomic.h>

#include "proxy/io/resource_share.h"
#include "rules/judge.h"

enum { TRUSTING_CLIENTS_MAX = 256 };

/* What outlives the snapshots of one sandbox. */
struct sandbox_runtime {
    atomic_size_t used[PROCESS_RESOURCES]; /* by its shares on all workers */
    struct usage_counters *account;
    _Atomic uint64_t trusting_clients[TRUSTING_CLIENTS_MAX]; /* see sniff_note_trust() */
    _Atomic(struct known_ids *) known_ids;                   /* NULL until it has learnt one */
    _Atomic(struct synthetic_addresses *)
        synthetic_addresses; /* NULL until it has a DNS or transparent listener */
};

struct sandbox {
    uint64_t id; /* never used again, even for a sandbox of the same name */
    const char *name;
    const struct sandbox *parent;
    struct ruleset rules;
    const char *paused_by;         /* its own name or an ancestor's; NULL if it is not paused */
    const struct secrets *secrets; /* NULL if it has none */
    const struct leak_patterns *leak_patterns; /* what leak scanning looks for; the same for all */
    uint32_t stages;                           /* those that it uses; see stages_used_by() */
    struct sandbox_runtime *runtime;           /* valid as long as a snapshot holds the sandbox */
    struct shared_limits *shared_limits; /* NULL unless proxy processes overlap after a restart */

    /* What a client must have, besides the port. */
    struct slice token;
    const struct cidr *sources;
    size_t source_count;
};

enum listener_kind {
    LISTENER_PROXY,
    LISTENER_TRANSPARENT,
    LISTENER_DNS_UDP,
    LISTENER_DNS_TCP,
    LISTENER_PACKETS,   /* NFLOG */
    LISTENER_PUBLISHED, /* see proxy/front/published.h */
    LISTENER_PROGRAMS,  /* see proxy/front/programs.h */
    LISTENER_KINDS,
};

/* As control messages spell them. An unknown name gives LISTENER_KINDS. */
const char *listener_kind_name(enum listener_kind kind);
enum listener_kind listener_kind_from_name(const char *name);

struct listener {
    uint64_t id;
    enum listener_kind kind;
    bool jailed; /* it lies in the network of an `egressctl run`, which nobody else can reach */
    int fd;      /* non-blocking; closed once no snapshot holds it */
    const struct sandbox **sandboxes; /* those that share it; none, if they cannot be served */
    size_t sandbox_count;
};

struct snapshot {
    const struct listener *listeners; /* by rising id */
    size_t listener_count;
    const struct sandbox **sandboxes; /* by rising id */
    size_t sandbox_count;
    struct machine machine;
    const json_t *prices; /* see api/models/price.h; may be NULL */
};

/* NULL if it is gone. */
const struct sandbox *snapshot_sandbox(const struct snapshot *snapshot, uint64_t id);
const struct listener *snapshot_listener(const struct snapshot *snapshot, uint64_t id);

/* What a client presented. Without a way to present any, as for captured traffic, pass NULL. */
struct credentials {
    struct slice user, token;
};

/* The sandbox of a client. If there is none, `*reason` is REASON_TOKEN_REQUIRED or
 * REASON_UNKNOWN_CLIENT. */
const struct sandbox *listener_identify(const struct listener *listener,
                                        const struct address *client,
                                        const struct credentials *credentials, enum reason *reason);

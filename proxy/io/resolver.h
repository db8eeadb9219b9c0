/* Names to addresses, through c-ares and a bounded cache. One for each worker. */
#pragma once

#include "common/net/host.h"
#include "proxy/io/loop.h"
#include "proxy/io/resource_share.h"

enum { LOOKUP_ADDRESSES_MAX = 16 };

struct resolver;

/* `records` are as in struct dns_reply. */
enum records_result { RECORDS_ANSWERED, RECORDS_FAILED, RECORDS_INTERRUPTED };
typedef void records_done(void *owner, enum records_result result, struct slice records);

/* Embedded, zeroed, in whoever asks. */
struct lookup {
    void (*done)(struct lookup *lookup);
    struct address addresses[LOOKUP_ADDRESSES_MAX]; /* both families, in no set order */
    size_t count;
    const char *error; /* static text, if `count` is 0 */
    bool overloaded;   /* the error is a shortage of our own */
    bool timed_out;

    /* The resolver's own. */
    struct query *query;
    struct task task;
    TAILQ_ENTRY(lookup) link;
};

/* The resolver opens no file itself: it is given the text of the system's. */
struct resolver_config {
    const struct endpoint *servers; /* if there are none, those of `resolv_conf` */
    size_t server_count;
    struct slice resolv_conf, hosts;
    int64_t timeout_ms; /* for a whole lookup */
};

struct resolver *resolver_new(struct loop *loop);
/* Every lookup must have ended or been cancelled. */
void resolver_free(struct resolver *resolver);

/* Called before the first lookup and whenever a file changes. Copies what it keeps. */
void resolver_configure(struct resolver *resolver, const struct resolver_config *config);

/* Calls lookup->done once, and never from inside this call. No search domain is tried, and
 * `localhost` and the names under it are loopback without a query. A new query counts against
 * `share` until the servers are done with it, and fails at once if there is no room. The
 * daemon's own lookups have no share. */
void resolver_lookup(struct resolver *resolver, struct share *share, const struct host *name,
                     struct lookup *lookup);
/* Harmless if the lookup has ended or never began. */
void resolver_cancel(struct resolver *resolver, struct lookup *lookup);

/* `name` in the next domain of resolv.conf's search list, if any is left. `*cursor` starts at 0. */
bool resolver_next_in_search(const struct resolver *resolver, const struct host *name,
                             size_t *cursor, struct host *full);

/* Asks for the SRV or TXT records of a name, with no cache. Calls `done` exactly once, perhaps from
 * inside this call or from resolver_free(). It counts against `share` until then. */
void resolver_ask_records(struct resolver *resolver, struct share *share, const struct host *name,
                          uint16_t type, records_done *done, void *owner);

/* True for `localhost` and the names under it (RFC 6761 section 6.3). */
bool resolver_is_localhost(const struct host *name);

/* Notices the changes that nobody announces: to resolv.conf, the hosts file, the --policy-file, a
 * mounted CA and this machine's addresses. Files are looked at every second, because no
 * notification follows one through replaced links and mounts. */
#pragma once

#include "proxy/io/loop.h"
#include "proxy/supervisor/async_completion.h"
#include "proxy/supervisor/ca_health.h"

/* A zeroed one is closed. */
struct host_watch {
    struct supervisor *supervisor;
    struct timer tick;
    struct event address_event;
    int address_socket;
    json_t *addresses; /* the last that could be listed */
    bool addresses_stale;
    uint64_t resolver_stamp, policy_stamp;
    struct ca_health ca_health;
};

/* Also sends the proxy process the resolver's files and the addresses. */
void host_watch_open(struct host_watch *watch, struct supervisor *supervisor,
                     struct completion *completion);
void host_watch_close(struct host_watch *watch);

/* Sends those two again: if they have changed, or for a new proxy process. The addresses take a
 * "publish". */
void host_watch_check(struct host_watch *watch, struct completion *completion);
void host_watch_replay(struct host_watch *watch, struct completion *completion);

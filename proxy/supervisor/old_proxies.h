/* The proxy processes of earlier daemons, which finish their flows after a restart. They accept no
 * client. Each is told of every change that this daemon's own proxy process is, and its records go
 * to this daemon's log. Its parent ends it if it outstays its time. */
#pragma once

#include "proxy/supervisor/proxy_link.h"

enum { OLD_PROXIES_MAX = 64 };

struct old_proxy {
    pid_t pid;
    int64_t until_ms; /* on the wall clock, when its last flows are cut; 0 until it has retired */
    struct proxy_link link;
    LIST_ENTRY(old_proxy) siblings;

    /* The old proxies' own. */
    struct old_proxies *all;
    struct timer patience, burial;
};

/* Set `supervisor`, and `limits` to -1, and zero the rest. */
struct old_proxies {
    struct supervisor *supervisor;
    LIST_HEAD(, old_proxy) list;
    size_t count;
    int limits; /* from shared_limits_create(), while processes overlap or are about to; else -1 */
    bool held;  /* they are still the last daemon's, so what is sent to them waits */
};

/* Takes over `link`, and holds it until old_proxies_start(). */
void old_proxies_add(struct old_proxies *old, pid_t pid, int64_t until_ms, int link);
/* The completion ends when they enforce what this daemon does. */
void old_proxies_start(struct old_proxies *old, struct completion *completion);

/* Tells this daemon's proxy process of `limits`. It takes a "publish". */
void old_proxies_share_limits(struct old_proxies *old, struct completion *completion);
/* Has that process count by itself again, if no other is left or about to come. */
void old_proxies_end_overlap(struct old_proxies *old);

/* Puts a control request to every proxy process, this daemon's own too. Lists in the replies are
 * joined, and it fails only if none of them succeeds. */
void old_proxies_query(struct old_proxies *old, json_t *request, struct completion *completion);

bool old_proxies_are_idle(const struct old_proxies *old);
/* A new list, for `status`. */
json_t *old_proxies_describe(const struct old_proxies *old);

/* These two leave alone any that are held. */
void old_proxies_stop(struct old_proxies *old);
void old_proxies_kill(const struct old_proxies *old);
/* Forgets them all. */
void old_proxies_close(struct old_proxies *old);

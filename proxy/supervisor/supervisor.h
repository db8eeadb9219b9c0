/* The first process of egressd. It owns the state directory, the control socket, the listeners and
 * the log, and keeps the signer and the proxy process running. It has one thread, and it never
 * waits for another process, since connections wait for it to write their records. */
#pragma once

#include "proxy/supervisor/children.h"
#include "proxy/supervisor/clock_watch.h"
#include "proxy/supervisor/control_clients.h"
#include "proxy/supervisor/host_changes_watch.h"
#include "proxy/supervisor/log/logger.h"
#include "proxy/supervisor/old_proxies.h"
#include "proxy/supervisor/sandbox_registry.h"
#include "proxy/supervisor/secret_service.h"
#include "proxy/supervisor/state_watch.h"
#include "proxy/supervisor/workspace_watches.h"

enum phase { PHASE_STARTING, PHASE_SERVING, PHASE_STOPPING };

struct supervisor {
    struct state *state;
    struct config *config;
    struct loop *loop;
    struct logger *logger;
    struct proxy_link link;
    struct registry registry;
    struct children children;
    struct secret_service *secret_service;
    struct control_clients clients;
    struct host_watch watch;
    struct clock_watch clock;
    struct state_watch state_watch;
    struct workspace_watches workspace_watches;
    struct listening metrics; /* its descriptor is the logger's, or -1 */
    enum phase phase;
    int64_t started_ms;
    int lock;
    struct diag *failure;
    bool failed;

    /* For restarts. */
    struct handover *handover; /* to the next daemon, while that is under way */
    struct takeover *takeover; /* from the daemon before, while this one starts */
    struct old_proxies old_proxies;
    int relay; /* to the first process, unless this is it; see proxy/supervisor/first_process.h */
    bool handed_over;

    /* The supervisor's own. */
    struct buffer leak_patterns; /* the last good patterns for leak scanning */
    int signals;
    struct event signal_event, relay_event;
    struct timer census;
    bool reload_wanted;  /* SIGHUP came while it started */
    int successor_relay; /* the first process's end, once it has handed over */
    int64_t drain_ms;
};

/* Runs the daemon until it is told to stop. Returns false if it could not start. */
bool supervisor_run(struct state *state, struct config *config, struct diag *diag);

/* Rereads every sandbox, the CA, the alerts and the system's files. */
void supervisor_reload(struct supervisor *supervisor, struct completion *completion);
/* Sends a new proxy process all that the last one knew. */
void supervisor_configure_proxy(struct supervisor *supervisor);

/* Has the proxy process take new clients, or leave them to wait. */
void supervisor_accept(struct supervisor *supervisor, bool accepts, struct completion *completion);
/* Lets go of all that the next daemon has taken over. Takes over `relay`, which may be -1. */
void supervisor_retire(struct supervisor *supervisor, int relay, int64_t drain_ms);

void supervisor_stop(struct supervisor *supervisor);
/* Ends a start that cannot succeed. Later on it only reports the fault. */
void supervisor_fail(struct supervisor *supervisor, const char *fault);

/* A completion that nobody waits for: its fault is reported. */
struct completion *supervisor_background_task(struct supervisor *supervisor);
/* Writes a `daemon` record. */
void supervisor_record(struct supervisor *supervisor, const char *kind, const char *detail);
/* Writes a `daemon` record, and says the same on standard error. */
void supervisor_report(struct supervisor *supervisor, const char *kind, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* The worker threads, as the proxy's main thread sees them. Every call returns when all of them
 * have done what it asks. */
#pragma once

#include "proxy/io/resolver.h"
#include "proxy/sandbox/settings.h"
#include "proxy/sandbox/snapshot.h"

struct worker;
struct workers;

/* Live objects, for `status` and the metrics. */
struct object_counts {
    size_t clients, exchanges, tunnels, sockets, pooled, buffered_bytes;
};

/* Reads the trusted roots. Starts no thread, so that the process can be confined next. Takes over
 * the log sockets, one for each worker. */
struct workers *workers_new(const struct settings *settings, const int *log_queue_fds,
                            struct diag *diag);
bool workers_start(struct workers *workers, struct diag *diag);

/* Listens as `snapshot` says and cuts the flows that it denies. The one before can then be freed.
 */
void workers_adopt(struct workers *workers, const struct snapshot *snapshot);

/* Takes over the sockets to a new signer, one for each worker. */
void workers_use_signer(struct workers *workers, const int *fds);
/* The same for the sockets of proxy/sandbox/secret_requests.h. */
void workers_use_secret_sockets(struct workers *workers, const int *fds);
/* The same for the sockets on which they send captures. */
void workers_use_capture_store(struct workers *workers, const int *fds);
void workers_use_resolver(struct workers *workers, const struct resolver_config *config);

/* Runs `function` on each worker's thread in turn. */
void workers_call(struct workers *workers, void (*function)(struct worker *worker, void *argument),
                  void *argument);

void workers_count(struct workers *workers, struct object_counts *counts);

/* While they do not accept, new clients wait, or go to another process that has the listeners. */
void workers_accept(struct workers *workers, bool accepts);
/* Calls `retire` of every client; see struct client_ops. */
void workers_retire_clients(struct workers *workers);
/* False once no client is connected, and all that was written to one has gone. */
bool workers_are_busy(struct workers *workers);

/* Stops accepting, lets requests finish within `grace_ms`, ends the threads and frees everything.
 */
void workers_stop(struct workers *workers, int64_t grace_ms);

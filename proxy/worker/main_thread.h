/* The main thread of the proxy process. It does what the supervisor's messages say, one at a time,
 * and hands the results to the workers. By "op":
 *
 *   start      The first, with a socket for each worker's captures. The reply gives the layers of
 *              confinement, or why it cannot run.
 *   sandbox, drop, policy, secrets, leak_patterns, prices, machine, share-limits
 *              Edit the sandbox table; see proxy/worker/sandbox_table.h.
 *   publish    Replies once every worker enforces the sandbox table. Flows are judged again in the
 *              sandboxes that changed, in that of any "name", and in their descendants.
 *   resolver   The bytes are resolv.conf and then, from the offset "hosts", the hosts file.
 *   signer     The descriptors lead to a new signer, one for each worker.
 *   secret_sockets
 *              Likewise to the supervisor; see proxy/supervisor/secret_service.h.
 *   query      Answers the control "request"; see proxy/worker/control_queries.h.
 *   accept     Takes new clients, or with "on" false leaves them to wait.
 *   retire     Another process has the new clients. Ends this one when its own have left, or else
 *              after "drain_ms".
 *   stop       Lets requests finish, and ends the process.
 *
 * After a restart they come from the supervisor of a later release; see
 * proxy/supervisor/handover.h.
 */
#pragma once

#include "proxy/sandbox/settings.h"

/* Runs the process and returns its exit status. Takes over `supervisor`, a blocking socket, and
 * the log sockets, one for each worker. */
int main_thread_run(const struct settings *settings, bool confined, int supervisor,
                    const int *log_queue_fds);

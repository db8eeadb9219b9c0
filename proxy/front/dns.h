/* Answers a sandbox's DNS lookups from its policy. Only SRV and TXT lookups under an allow-tcp rule
 * are asked upstream. */
#pragma once

#include "proxy/core/worker.h"

/* TCP connections on one worker: in all, and from one listener. */
enum { DNS_LISTENER_CONNECTIONS_MAX = 64 };

/* Answers a bounded number of the datagrams that wait on a LISTENER_DNS_UDP. */
void dns_serve_datagrams(struct worker *worker, const struct listener *listener);

/* Takes over a connection accepted on a LISTENER_DNS_TCP. */
void dns_serve_connection(struct worker *worker, const struct listener *listener, int fd,
                          const struct endpoint *client);

/* Ends this worker's DNS connections, before it stops. */
void dns_close_connections(struct worker *worker);

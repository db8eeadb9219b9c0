/* Connections from the host to a port that a run has published. The run makes both halves, and
 * sends them over the listener in one datagram: the command's port as a uint16_t, the descriptor of
 * the host's client and, unless nothing listens, that of a connection to the command.
 *
 * The command's half is the flow's client, so what the command answers is upload. No rule applies,
 * but limits and a pause do. */
#pragma once

#include "proxy/core/worker.h"

/* What the log and limits call the far end of such a connection. */
#define PUBLISHED_HOST "published.egress.internal"

/* Takes one connection, if one waits. */
void published_accept(struct worker *worker, const struct listener *listener);

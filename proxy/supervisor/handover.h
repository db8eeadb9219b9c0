/* The running daemon's side of `egressctl restart`; proxy/supervisor/takeover.h is the new one's.
 *
 * The launcher starts the installed egressd, which reads its settings and says "hello". This daemon
 * then stops accepting, so that new clients wait in the listeners' queues, and finishes the control
 * requests in hand. From there until the outcome it does nothing but talk to the new one, so
 * nothing that it describes can change. It sends, by "op":
 *
 *   daemon   Its "pid", "release" and "last_socket_id", and the descriptors of enum handover_fd.
 *   socket   Each listener: its "id", "kind", "address" and "any_port".
 *   sandbox  Each sandbox, with what no file holds; see proxy/supervisor/sandbox_handover.h.
 *   client   Each control connection: whether it "holds", and of its run the "sandbox", the
 *            notices and whether it has "ended".
 *   proxy    The link to each proxy process, its own too, with the "pid" and "until_ms".
 *   worker   Each socket to the log, with the "layout" of its records.
 *   captures Each socket for captures.
 *   secrets  Each socket of proxy/supervisor/secret_service.h.
 *   end      With the "values" of secrets that are in memory alone.
 *
 * The new daemon starts, but accepts no client and writes nothing to the log. It then says "ready",
 * with its "drain_ms", and is answered "go". After anything else, this daemon goes on as before. */
#pragma once

#include "proxy/supervisor/control_clients.h"

/* Covers these messages, the requests to a proxy process, struct shared_limits, the log's
 * receipts and the chunks of captures. Members may be added without a new version, if both sides
 * can do without them. */
enum { HANDOVER_VERSION = 1 };

/* The "fds" of "daemon" give the place of each among the descriptors, or null. */
enum handover_fd {
    HANDOVER_LOCK,
    HANDOVER_LOG_LOCK,
    HANDOVER_CONTROL,
    HANDOVER_LIMITS,
    HANDOVER_OUTPUT,
    HANDOVER_METRICS,
    HANDOVER_RELAY,
    HANDOVER_PROBES,
    HANDOVER_FDS,
};

/* The completion ends when the new daemon serves, or fails when this one goes on. */
void handover_begin(struct control_client *client, struct completion *completion);
/* Harmless if none is under way. */
void handover_cancel(struct supervisor *supervisor, const char *why);

/* egressctl's side of the control socket. The requests, by "op":
 *
 *   reload   Rereads the files of "sandbox", or of all and the CA. See ctl/daemon/state_change.h.
 *   pause, enforce, unsaved
 *            Changes that are in the daemon's memory alone; see the same header.
 *   room     Fails if a sandbox of this "name" and "spec" would be one too many, or could not share
 *            its ports with those that have them.
 *   status   What `egressctl status --json` prints.
 *   machine  What the address rules know: {"listeners": [...], "synthetic": CIDR}; and
 *            the "policy_file", or null.
 *   ports    The open ports of "sandbox": {"listen": [...], "transparent": [...], "dns": [...]}.
 *   restart  Replies once the installed egressd has taken over, or has failed to.
 *   hold     Keeps an on-demand daemon running for as long as this connection lasts.
 *   attach   Makes a temporary sandbox that "extends" another, with a "name" (else one is made
 *            up), a "policy" and "secrets" (objects; both may be left out). "listeners" gives the
 *            kind of each descriptor sent: "proxy", "transparent", "dns-udp", "dns-tcp" or
 *            "packets", bound and listening; or "programs" or "published", each one end of a pair.
 *            The reply, {"name": ...}, comes when every worker
 *            serves it. The sandbox and its folder last as long as this connection. If the daemon
 *            ends first, a folder that the run holds with flock() stays, and "resume" takes it up.
 *            With "notices", one more descriptor is a socket on which the run is told
 *            {"op": "limit-spent"}, {"op": "removed"} and, with a listener, {"op": "publish"}.
 *            The "command" and its "cwd" are for the log, as is the exit "status" of the next.
 *   detach   Cuts the flows of this connection's sandbox, and replies with run_counts_totals() when
 *            their records are in the log. The folder stays, so that its usage can be read, until
 *            the connection ends.
 *   publish-port  Passes the one descriptor sent, which listens at "address", to the run of
 *            "sandbox", for its "port". See ctl/run/publisher.h.
 *   packets  Hands in the one descriptor sent, from nflog_open(), for the "packet_group" of
 *            "sandbox". The daemon can bind that group itself only while it starts as root.
 *   lend-watch  Replies with the descriptor and "token" kept for a "workspace", if there are any.
 *            It fails while another connection has them. See ctl/workspace/stored_index.h.
 *   keep-watch  Gives back, or first hands in, that descriptor, with its present "token".
 *
 * Any other goes to the proxy process; see proxy/worker/control_queries.c. */
#pragma once

#include <jansson.h>

#include "common/control/message.h"
#include "common/store/sandbox.h"

/* Who logged in to run this command, which under sudo is not its user; NULL if that is unknown.
 * Every request carries it as "login". */
const char *daemon_client_login(void);

bool daemon_runs(const struct state *state);

/* As control_connect(), but starts an on-demand daemon if none runs, and returns when it is ready.
 * It runs at least until the connection is closed, which no other process may therefore inherit. */
int daemon_hold(const struct state *state, struct diag *diag);

/* Sends {"op": ...} with these descriptors and drops the reference. Returns the reply, or NULL
 * with the daemon's error; errno is then ECONNRESET if the daemon went away instead. */
json_t *daemon_call(int connection, json_t *request, const int *fds, size_t fd_count,
                    struct diag *diag);
/* The same for a reply with descriptors. The caller frees it, even on failure. */
bool daemon_exchange(int connection, json_t *request, const int *fds, size_t fd_count,
                     struct message *reply, struct diag *diag);

/* Connects, calls and hangs up, again if the daemon or its proxy process is just being replaced.
 * On failure errno is ENOENT if no daemon runs. */
json_t *daemon_ask(const struct state *state, json_t *request, struct diag *diag);

/* The sandbox's first proxy port, whose address may be 0.0.0.0 or [::]. If a daemon listens for
 * it, sets `*open`; otherwise this is where one would. */
bool daemon_proxy_address(const struct state *state, const struct sandbox_spec *spec,
                          struct endpoint *address, bool *open, struct diag *diag);

/* What the built-in address rules know about the daemon that runs, or else about one started with
 * the directory's settings file. */
struct daemon_facts {
    struct endpoint *listeners; /* the caller frees them */
    size_t listener_count;
    struct cidr synthetic;
};

bool daemon_learn(const struct state *state, struct daemon_facts *facts, struct diag *diag);

/* The file that the daemon's --policy-file puts in the place of this sandbox's own policy, or NULL
 * if there is none. The caller frees it. */
char *daemon_policy_file(const struct state *state, const char *sandbox);

/* Says that no daemon runs, and where one does. The caller frees the text. */
char *daemon_absence(const struct state *state);

/* For a port that no daemon of this state directory has open. False if something else listens
 * there, which would not know this directory's CA or rules. */
#define PORT_TAKEN_CURE                                                                            \
    "If that is the system's egressd, change its rules with sudo, and trust /run/egressd/ca.crt. " \
    "For "                                                                                         \
    "rules of your own, use `egressctl run`, or start egressd with another --listen"
bool daemon_port_is_unused(const struct endpoint *address, struct diag *diag);

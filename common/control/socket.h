/* The control socket, and the locks that give a state directory one daemon at most. */
#pragma once

#include "common/store/state.h"

#define CONTROL_SOCKET "control.sock"
#define DAEMON_LOCK "daemon.lock"
#define RESTORE_MARK "restore-unfinished" /* no daemon starts while it exists */
#define SETTINGS_FILE "egressd.json"
#define DEFAULT_LISTEN "127.0.0.1:3128"
#define DEFAULT_SYNTHETIC "198.18.0.0/15"

/* Returns -1 on failure, with errno ENOENT if no daemon runs. */
int control_connect(const struct state *state, struct diag *diag);

/* Takes the daemon's lock, after waiting for a daemon that is on its way out, and returns its
 * descriptor. Given `listener`, it also opens the control socket; without, it only keeps a daemon
 * from starting until the lock is closed. Returns -1 on failure, with errno EADDRINUSE if a daemon
 * runs. */
int control_claim(const struct state *state, int *listener, struct diag *diag);

/* A listener with a name outside the directory, or -1. It lets control_claim() find a daemon whose
 * directory has been replaced, locks and all. That daemon leaves a connection waiting until it has
 * ended, and any other closes it at once. */
int control_open_probes(const struct state *state);

/* Who a change is logged under: the user's name, or else the number. The caller frees it. */
char *control_user_name(uid_t uid);

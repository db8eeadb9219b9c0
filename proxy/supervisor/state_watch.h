/* Stops the daemon when its state directory is no longer the one that it locked, as after a restore
 * by hand. No command could reach it then, and it would serve on under rules that are gone.
 *
 * It looks once a second, and whenever control_claim() asks; see control_open_probes(). */
#pragma once

#include <sys/stat.h>

#include "proxy/io/loop.h"

struct supervisor;

/* Set `probes` to -1, and zero the rest. */
struct state_watch {
    int probes; /* a listener, or -1 */
    struct event probed;
    struct stat lock, socket;
    struct supervisor *supervisor;
};

/* Takes over `probes`, or opens them if that is -1. */
void state_watch_open(struct state_watch *watch, struct supervisor *supervisor, int probes);
/* Answers probes, from when the daemon serves. */
void state_watch_start(struct state_watch *watch);
/* False if the directory was replaced, and the daemon is therefore stopping. */
bool state_watch_check(struct state_watch *watch);
/* Whoever probes now waits until it is closed. */
void state_watch_stop(struct state_watch *watch);
void state_watch_close(struct state_watch *watch);

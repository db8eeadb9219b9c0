/* What the supervisor keeps for one `egressctl run`, beside its sandbox: the counts for its
 * summary, and the socket on which the run is sent notices. ctl/daemon/client.h lists them. */
#pragma once

#include "common/control/message.h"
#include "common/store/state.h"
#include "log/record.h"
#include "proxy/io/loop.h"

struct attached_run;

/* Takes over `notices`, which may be -1. A `resumed` run goes on from the counts in its folder. */
struct attached_run *attached_run_new(const struct state *state, struct loop *loop,
                                      const char *sandbox, int notices, bool resumed);
/* Harmless on NULL, as are the next two. */
void attached_run_free(struct attached_run *run);

/* Counts a record of the run's sandbox for which run_counts_wants() holds. */
void attached_run_count(struct attached_run *run, const struct record *record);

/* Tells the run that this request of its own waits for approval. */
void attached_run_hold(struct attached_run *run, const struct record *record);

/* Drops the reference to `notice`. A copy of `fd` goes with it, unless that is -1. */
void attached_run_notify(struct attached_run *run, json_t *notice, int fd);

/* The command has ended, so the flows that are cut from now on were not refused anything. */
void attached_run_end(struct attached_run *run, int exit_status);
bool attached_run_has_ended(const struct attached_run *run);
/* Gives that status, or -1 if there is none. False after the first time. */
bool attached_run_take_ending(struct attached_run *run, int *exit_status);
/* A new reference; see run_counts_totals(). */
json_t *attached_run_totals(const struct attached_run *run);
/* Writes the counts to the sandbox's folder now, for the next daemon. */
void attached_run_save(struct attached_run *run);

/* The socket for notices, which stays the run's; or -1. */
int attached_run_notices(const struct attached_run *run);

/* True while the `egressctl run` that the temporary sandbox belongs to lives. */
bool attached_run_is_alive(const struct state *state, const char *sandbox);

/* Runs the jobs that a confined process cannot do, or that need libraries which egressd does not
 * load. Each job is one run of the program egressd-helper, which is given a request and sends one
 * reply; proxy/helper/main.c lists the operations.
 *
 * The supervisor may not run a program, and neither may anything that it forks. So before it
 * confines itself it forks the launcher, which does nothing but start that program, and the next
 * egressd. */
#pragma once

#include "common/control/message.h"
#include "proxy/io/loop.h"
#include "proxy/supervisor/config.h"
#include "proxy/supervisor/system_service.h"

/* There is one launcher for the process, and it runs as `user`. Start it before any secret has been
 * read, since it keeps a copy of the memory. */
bool helper_start_launcher(struct loop *loop, const struct service_user *user,
                           const struct config *config, struct diag *diag);
/* Every job must have ended or been cancelled. Harmless if there is no launcher. */
void helper_stop_launcher(void);
/* For each child that has been waited for. True if it was the launcher, which cannot be replaced.
 */
bool helper_launcher_ended(pid_t pid);

/* Starts the egressd that is installed now. Returns a socket to it, or -1. */
int helper_start_daemon(struct diag *diag);

/* `reply` is borrowed. It has an "error" if the job failed, could not start or took too long,
 * and "permanent" if another try would fail too. */
typedef void helper_done(void *context, const struct message *reply);

/* Takes over `request`, which has an "op". Calls `done` once, and never from inside this call; the
 * job is then gone. */
struct helper_job *helper_run(struct loop *loop, json_t *request, struct slice bytes,
                              int64_t timeout_ms, helper_done *done, void *context);
/* Ends its process, without calling `done`. */
void helper_cancel(struct helper_job *job);

/* The jail's own /run. The host's is where nearly every service has its socket, and covering the
 * whole folder also covers a socket that is made anew while the command runs. */
#pragma once

#include "ctl/jail/mount_plan.h"
#include "ctl/run/options.h"

#define RUN_DIRECTORY "/run"

/* An empty /run, with the host's links and a runtime folder for the user. */
void run_directory_plan(struct mount_plan *plan, const struct identity *user);

/* For --host-files: shows the few folders of the host's that hold programs and data rather than
 * sockets. */
void run_directory_show_data(struct mount_plan *plan, const struct run_options *options);

/* /run itself or a user's runtime folder, which are never shown: their sockets are the point. */
bool run_directory_holds_sockets(const char *path);

/* gpg looks for its agent in a private folder under /run/user, wherever the host's socket is. */
void run_directory_plan_gpg_agent(struct mount_plan *plan, const struct identity *user,
                                  const char *socket);

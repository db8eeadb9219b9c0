/* Gets a process namespaces of its own, or explains why the system refuses. */
#pragma once

#include "ctl/run/options.h"

/* fork(), into new network, mount, pid and IPC namespaces. A user namespace comes with them, unless
 * root is to become another user: then files keep their owners, and it needs none. */
pid_t namespaces_fork(const struct identity *user, struct diag *diag);

/* In the child: takes its own uid and gid into the user namespace, and makes its mounts
 * private. */
bool namespaces_adopt(const struct identity *user, struct diag *diag);

/* Gives a user namespace that this process has just entered the ids that it had outside. */
bool namespaces_map_self(uid_t uid, gid_t gid);

/* Writes a file of /proc, such as a setting of one of these namespaces. */
bool namespaces_set(const char *path, const char *text);

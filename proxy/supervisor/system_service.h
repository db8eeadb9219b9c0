/* egressd as a service of the system: its user, its resource limits, and its service manager. */
#pragma once

#include "common/store/state.h"

enum { SERVICE_GROUPS_MAX = 64 };

struct service_user {
    bool changes; /* false if the daemon stays who it is */
    uid_t uid;
    gid_t gid;
    gid_t groups[SERVICE_GROUPS_MAX];
    int group_count;
};

/* Sets the descriptor limit, the allocator and the signals that must be ignored. */
void service_prepare(void);

/* Who the daemon is to run as: `name`, or for root without one, the owner of the directory. */
bool service_find_user(const char *name, const struct state *state, struct service_user *user,
                       struct diag *diag);
/* Adds a group to that user's, if the daemon starts as root. */
void service_join_group(struct service_user *user, gid_t group);
/* Gives that user a state directory which is still root's. */
bool service_hand_over(const struct service_user *user, struct state *state, struct diag *diag);
bool service_become(const struct service_user *user, struct diag *diag);

/* Writes the certificates that clients are to trust to $RUNTIME_DIRECTORY/ca.crt, if systemd has
 * made that folder, where every user can read them. */
bool service_publish_ca(const struct state *state, struct diag *diag);

/* After a restart, news goes through the first process, to which `fd` leads; see
 * proxy/supervisor/first_process.h. With -1, there is no more. */
void service_use_relay(int fd);
/* Tells the first process that it may exit with 0. */
void service_report_success(void);
#define SERVICE_SUCCESS "EXIT_STATUS=0"

/* The protocol of sd_notify(3). Without $NOTIFY_SOCKET these do nothing. */
void service_notify(const char *news);
void service_notify_reloading(void);

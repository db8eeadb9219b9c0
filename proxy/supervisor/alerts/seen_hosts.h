/* The hosts that a new-host alert has seen, kept in a file so that a restart forgets none. */
#pragma once

#include "common/store/alert_file.h"
#include "common/table.h"

struct seen_hosts {
    struct table table;
    int fd;
};

/* The hosts must be freed whatever the result. */
bool seen_hosts_load(struct seen_hosts *hosts, const struct state *state, const struct alert *alert,
                     struct diag *diag);
void seen_hosts_free(struct seen_hosts *hosts);

/* True if the host is new. It is remembered while there is room, half of which is kept for hosts
 * that were not refused: a sandbox can make up any number of the others. */
bool seen_hosts_add(struct seen_hosts *hosts, struct slice host, bool refused);

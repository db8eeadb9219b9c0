/* What a worker does when the machine's addresses change, as when a VPN comes or goes. */
#pragma once

#include "proxy/core/worker.h"

/* worker->snapshot is the new one. */
void network_change_follow(struct worker *worker, const struct machine *before);

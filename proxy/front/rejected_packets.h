/* Logs the packets that a sandbox's firewall rejected. */
#pragma once

#include "proxy/core/worker.h"

/* Reads a bounded number of the messages that wait on a LISTENER_PACKETS. */
void rejected_packets_read(struct worker *worker, const struct listener *listener);

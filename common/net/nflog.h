/* The socket on which the kernel reports the packets that a firewall logs. */
#pragma once

#include <stdint.h>

/* Binds this NFLOG group of the caller's network namespace, which takes CAP_NET_ADMIN there. The
 * socket does not block. Returns -1 on failure, and errno tells why. */
int nflog_open(uint16_t group);

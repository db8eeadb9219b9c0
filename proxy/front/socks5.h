/* Takes a client through the SOCKS5 handshake, as far as its destination. */
#pragma once

#include "proxy/core/client.h"

void socks5_front_start(struct client *client);
